BEGIN TRANSACTION;
CREATE TABLE ledger_accounts (
	name TEXT NOT NULL, 
	epsilon TEXT NOT NULL, 
	delta TEXT NOT NULL, 
	reserve TEXT NOT NULL, 
	sources JSON NOT NULL, 
	tally JSON NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "ledger_accounts" VALUES('breast','1','0','0','["registry patients"]','{"4dbe91127629.0fff2d3d:one": "0.2", "4dbe91127629.0fff2d3d:": "0.25"}');
INSERT INTO "ledger_accounts" VALUES('lung','10','0.000001','0','["other"]','{"4dbe91127629.250e1c1c:": "0.02435597035951401"}');
CREATE TABLE ledger_approvals (
	id INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	state TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	dataset TEXT NOT NULL, 
	epsilon TEXT NOT NULL, 
	cost TEXT NOT NULL, 
	requested_at TEXT NOT NULL, 
	project TEXT, 
	decided_by TEXT, 
	decided_at TEXT, 
	request JSON NOT NULL, 
	reason JSON, 
	charge INTEGER, 
	PRIMARY KEY (id)
);
INSERT INTO "ledger_approvals" VALUES(11,'79bfb3f27b4426404fc2ddd9f1f493d57ba9714380f555bb8f0b95e8677ee146','used','ann','breast','0.1','0.1','2026-12-30T17:37:18.752926Z',NULL,'sam','2026-12-30T17:37:18.805015Z','{"question": "3", "epsilon": 0.1}',NULL,13);
CREATE TABLE ledger_attempts (
	id INTEGER NOT NULL, 
	question TEXT NOT NULL, 
	account TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	counted_at TEXT NOT NULL, 
	actor_total TEXT NOT NULL, 
	state TEXT NOT NULL, 
	lease_until TEXT, 
	released_at TEXT, 
	receipt TEXT, 
	result JSON, 
	PRIMARY KEY (id)
);
INSERT INTO "ledger_attempts" VALUES(7,'de1d6c457cc61fbebf32703e57994b8c5e222900ca1a9ce90e3c204ff170b420','breast','ann','2026-12-30T17:37:18.576741Z','0.2','released',NULL,'2026-12-30T17:37:18.576741Z','receipt.8.F8etek8FUotptrObeLWwydsP66R4_zxkXdVhdYxV_2c.0s-4a2vkWhIFidMWs9i667xlpMTQMRL5kHnvBCuevoMO7_z-Q6Cijjw9DYdxIbrd6WddU-yi75bvbeqy5VNABw','{"draw": 7}');
INSERT INTO "ledger_attempts" VALUES(13,'941a5117e41be9f2500c7bd78318a576bfd7e4dc16a892062f484395699097ae','breast','ann','2026-12-30T17:37:18.845006Z','0.3','released',NULL,'2026-12-30T17:37:18.845006Z','receipt.14.AkW5wbSHprOVXaQTGIk_bGgaEKZfI7vzI7QlOq0vLL4.HIOkji3QabJsJu5ui7CAgb2fTP6abu4CNucrIr5dulCKIDjMKL8FjBQ0Nvuq1yMJD7eQP-_u1Ol4lG8PtAlVCw','{"draw": 13}');
INSERT INTO "ledger_attempts" VALUES(15,'64cd8ffdf1c655682b7a24d51000ba86ce3b9c916cebdb7237ab82fec1aca172','breast','bob','2027-01-01T17:37:18.908953Z','0.1','failed',NULL,NULL,NULL,NULL);
INSERT INTO "ledger_attempts" VALUES(17,'d7bddee813b07d0403f5958c62b34a2ee78a66b874edada6a1a572d5c5c7e431','breast','ann','2027-01-01T17:37:18.967597Z','0.35','released',NULL,'2027-01-01T17:37:18.967597Z','receipt.18.ECsThyAmvGBSmXziSYcvzkutHwaQuVbtcDOz7VXVQRo.DxFO4bV4dOrQ6Ly63wKXlGF3l-bVLEKyTNZQzOWuE8BFDE3c0vFRnuAA0WYPVz5smq3R_9Oko4npO2bjllD6DA','{"draw": 17}');
INSERT INTO "ledger_attempts" VALUES(21,'9f8418d2c464172aa89112fc38ae68ac2ed0bf3a8555ddc276cb8f85798d7507','lung','ann','2027-01-01T17:37:19.077107Z','0.02435597035951401','released',NULL,'2027-01-01T17:37:19.077107Z','receipt.22.Bps1L6x7pleX56JJTAL18O2vgim4ieKxujcl_oyCTIY.lIAyuMfL88jUoSAPJXQSZGkL2z_8XhjKR9O22XLnQEejBJVsS0RKys1jIPfx2awxKIhTnA5m8x5VNYM91orGDA','{"draw": 21}');
CREATE TABLE ledger_claims (
	entry INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	actor TEXT NOT NULL, 
	request TEXT NOT NULL, 
	project TEXT, 
	"key" TEXT, 
	PRIMARY KEY (entry)
);
INSERT INTO "ledger_claims" VALUES(7,7,'ann','e0dbbe1a87a22eb1797542407f187ccc278058372125363b78b21ad1a655a4aa','one',NULL);
INSERT INTO "ledger_claims" VALUES(9,7,'bob','e0aa7816d5b7cc5c4c849f2a55ffaa936303376629cfe5fd8e3016b60444a244',NULL,NULL);
INSERT INTO "ledger_claims" VALUES(13,13,'ann','7828d8e5a64833417f2ce21204413e08a521bf7895f13d15827f73d08abe1040',NULL,NULL);
INSERT INTO "ledger_claims" VALUES(15,15,'bob','e46a9297b80a5ddbbdaaffccac52d6b382605899cb32703e51d5612eaa398711',NULL,NULL);
INSERT INTO "ledger_claims" VALUES(17,17,'ann','cac651b8ca893fe7665131cdaf50dfe425524cf37f34239a6e91f60315687d28',NULL,NULL);
INSERT INTO "ledger_claims" VALUES(21,21,'ann','d002265e8ade2f73264ac4541828651ed2d826e9ae8fee0278b4307694089c31',NULL,NULL);
CREATE TABLE ledger_datasets (
	name TEXT NOT NULL, 
	account TEXT NOT NULL, 
	configured_epsilon TEXT NOT NULL, 
	data_version INTEGER NOT NULL, 
	snapshot INTEGER NOT NULL, 
	policy_digest TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "ledger_datasets" VALUES('breast','breast','1',1,0,NULL);
INSERT INTO "ledger_datasets" VALUES('lung','lung','10',1,0,NULL);
CREATE TABLE ledger_entries (
	seq INTEGER NOT NULL, 
	at TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	dataset TEXT, 
	account TEXT, 
	project TEXT, 
	cost TEXT, 
	detail JSON NOT NULL, 
	previous TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "ledger_entries" VALUES(1,'2026-12-30T17:37:18.277093Z','created','(ledger)',NULL,NULL,NULL,NULL,'{"ledger": "427e3c6833f6dcaeddeb1c2c39d7dc48", "public_key": "ed25519:MWSjwUgxzOP5XUEljNUv6pg1ee7v26Ij_keM3ykCJYo"}','0000000000000000000000000000000000000000000000000000000000000000','0bfd831b35b2e690f98040dd6cb0a936a80bc63d82e182d3d9ad7ceaafad4669');
INSERT INTO "ledger_entries" VALUES(2,'2026-12-30T17:37:18.373989Z','account','sam','breast','breast',NULL,NULL,'{"epsilon": "1", "delta": "0", "reserve": "0", "sources": ["registry patients"]}','0bfd831b35b2e690f98040dd6cb0a936a80bc63d82e182d3d9ad7ceaafad4669','4ca079d59036f4e72916f7020f3eb2e80b7d76e50653337435fccaa7aad11b08');
INSERT INTO "ledger_entries" VALUES(3,'2026-12-30T17:37:18.373989Z','dataset','sam','breast','breast',NULL,NULL,'{"budget": {"epsilon": "1", "delta": "0"}}','4ca079d59036f4e72916f7020f3eb2e80b7d76e50653337435fccaa7aad11b08','6d61e0451e7257426387e589464a3561200e270dedf7078289fef3d2d0754bf7');
INSERT INTO "ledger_entries" VALUES(4,'2026-12-30T17:37:18.441251Z','user','sam',NULL,NULL,NULL,NULL,'{"act": "added", "user": {"name": "ann", "roles": ["analyst"], "datasets": [], "disabled": false}}','6d61e0451e7257426387e589464a3561200e270dedf7078289fef3d2d0754bf7','d8e40512d919845da9dbe3795ce259b352491a9fb8e449f4fb029c055dcd88b8');
INSERT INTO "ledger_entries" VALUES(5,'2026-12-30T17:37:18.484887Z','token','sam',NULL,NULL,NULL,NULL,'{"act": "issued", "token": {"id": "795b7b263e2e8206", "user": "ann", "label": "", "issued_at": "2026-12-30T17:37:18.484887Z", "expires_at": "2027-03-30T17:37:18.484887Z", "revoked": false}}','d8e40512d919845da9dbe3795ce259b352491a9fb8e449f4fb029c055dcd88b8','e6cd33085a0f03fe47bdb32da8f49757b50410ac8bbb65bff2242377c9119b76');
INSERT INTO "ledger_entries" VALUES(6,'2026-12-30T17:37:18.524839Z','project','sam','breast','breast','one',NULL,'{"act": "added", "project": {"name": "one", "dataset": "breast", "account": "breast", "members": ["ann"], "protocol": "IRB-7", "ends": "2027-01-08", "epsilon": "0.3", "allowance": "0.3", "spent": "0"}}','e6cd33085a0f03fe47bdb32da8f49757b50410ac8bbb65bff2242377c9119b76','dc0bdd7936d474d69e4823ffa2f52cc43afe83e02beed9a4abd85e1bfad682d0');
INSERT INTO "ledger_entries" VALUES(7,'2026-12-30T17:37:18.576741Z','charge','ann','breast','breast','one','0.2','{"request": {"question": "1", "epsilon": 0.2}, "policy": null, "data_version": 1, "price": {"epsilon": "0.2", "noise": "laplace", "currency": "epsilon", "amount": "0.2", "loss": 0.19999999999999998}, "snapshot": null, "approval": null, "question": "de1d6c457cc61fbebf32703e57994b8c5e222900ca1a9ce90e3c204ff170b420", "spent": "0.2"}','dc0bdd7936d474d69e4823ffa2f52cc43afe83e02beed9a4abd85e1bfad682d0','c0eafb0789040a1decc7ae0cdec505f01b565efc33ebe248d66ef5dd1930c6c7');
INSERT INTO "ledger_entries" VALUES(8,'2026-12-30T17:37:18.576741Z','release','ann','breast','breast','one',NULL,'{"charge": 7, "result": "54eb5ac7bf6d59b3b8f041b7844fb35f19a293a596b4541298ddd0cd02d50ddd"}','c0eafb0789040a1decc7ae0cdec505f01b565efc33ebe248d66ef5dd1930c6c7','17c7ad7a4f05528b69b6b39b78b5b0c9db0feba478ff3c645dd561758c55ff67');
INSERT INTO "ledger_entries" VALUES(9,'2026-12-30T17:37:18.677356Z','replay','bob','breast','breast',NULL,NULL,'{"request": {"question": "1", "epsilon": 0.2}, "policy": null, "data_version": 1, "charge": 7}','17c7ad7a4f05528b69b6b39b78b5b0c9db0feba478ff3c645dd561758c55ff67','dec6e95de531a60724323c96bf13938dc8f01ec7b23b279db51fa3eb9062f1c7');
INSERT INTO "ledger_entries" VALUES(10,'2026-12-30T17:37:18.720929Z','refusal','ann','breast','breast',NULL,NULL,'{"request": {"question": "2", "epsilon": 5}, "policy": null, "data_version": 1, "rule": "allowances", "message": "epsilon 5 costs more than is left of the budget of ''breast'' outside its projects. Ask for epsilon 0.7 or less, or name a project of yours. Nothing was charged."}','dec6e95de531a60724323c96bf13938dc8f01ec7b23b279db51fa3eb9062f1c7','3dd206f7c82e84545e5a694ca5072e9c7245e3eb4e2659c6f676d08ab84f7821');
INSERT INTO "ledger_entries" VALUES(11,'2026-12-30T17:37:18.752926Z','approval','ann','breast',NULL,NULL,NULL,'{"approval": 11, "state": "pending", "request": {"question": "3", "epsilon": 0.1}}','3dd206f7c82e84545e5a694ca5072e9c7245e3eb4e2659c6f676d08ab84f7821','0d044ef867e2698a73daafe465fbff5984d45ed4d572ada33d50e327aa7f6592');
INSERT INTO "ledger_entries" VALUES(12,'2026-12-30T17:37:18.805015Z','approval','sam','breast',NULL,NULL,NULL,'{"approval": 11, "state": "approved", "author": "ann", "reason": null}','0d044ef867e2698a73daafe465fbff5984d45ed4d572ada33d50e327aa7f6592','7c40a3a7b1d8cb218522dd708a5b165fa2e7be2f7800647b5f14d1caf7c0191f');
INSERT INTO "ledger_entries" VALUES(13,'2026-12-30T17:37:18.845006Z','charge','ann','breast','breast',NULL,'0.1','{"request": {"question": "3", "epsilon": 0.1}, "policy": null, "data_version": 1, "price": {"epsilon": "0.1", "noise": "laplace", "currency": "epsilon", "amount": "0.1", "loss": 0.09999999999999999}, "snapshot": null, "approval": 11, "question": "941a5117e41be9f2500c7bd78318a576bfd7e4dc16a892062f484395699097ae", "spent": "0.3"}','7c40a3a7b1d8cb218522dd708a5b165fa2e7be2f7800647b5f14d1caf7c0191f','bda638f3d4cefb26cc277adc7e686b758220c0b3dc6a94a9d5c6c0e6ac208a7f');
INSERT INTO "ledger_entries" VALUES(14,'2026-12-30T17:37:18.845006Z','release','ann','breast','breast',NULL,NULL,'{"charge": 13, "result": "da2dbc33ac381710461af9ffcdef680edc467cf4d08ca4388cf78e7567bf6e54"}','bda638f3d4cefb26cc277adc7e686b758220c0b3dc6a94a9d5c6c0e6ac208a7f','0245b9c1b487a6b3955da41318893f6c681a10a65f23bbf323b4253aad2f2cbe');
INSERT INTO "ledger_entries" VALUES(15,'2027-01-01T17:37:18.908953Z','charge','bob','breast','breast',NULL,'0.1','{"request": {"question": "4", "epsilon": 0.1}, "policy": null, "data_version": 1, "price": {"epsilon": "0.1", "noise": "laplace", "currency": "epsilon", "amount": "0.1", "loss": 0.09999999999999999}, "snapshot": null, "approval": null, "question": "64cd8ffdf1c655682b7a24d51000ba86ce3b9c916cebdb7237ab82fec1aca172", "spent": "0.4"}','0245b9c1b487a6b3955da41318893f6c681a10a65f23bbf323b4253aad2f2cbe','94254b2b9975cd2269f499d0cb27b4f9796ea06459974d6d1f1d95214eade5f3');
INSERT INTO "ledger_entries" VALUES(16,'2027-01-01T17:37:18.908953Z','failed','bob','breast','breast',NULL,NULL,'{"charge": 15}','94254b2b9975cd2269f499d0cb27b4f9796ea06459974d6d1f1d95214eade5f3','31a7b25c85b14f25a0f88adc97be871d06e00d57c03733d1140b27ad5f35e8b6');
INSERT INTO "ledger_entries" VALUES(17,'2027-01-01T17:37:18.967597Z','charge','ann','breast','breast',NULL,'0.05','{"request": {"question": "5", "epsilon": 0.05}, "policy": null, "data_version": 1, "price": {"epsilon": "0.05", "noise": "laplace", "currency": "epsilon", "amount": "0.05", "loss": 0.049999999999999996}, "snapshot": null, "approval": null, "question": "d7bddee813b07d0403f5958c62b34a2ee78a66b874edada6a1a572d5c5c7e431", "spent": "0.45"}','31a7b25c85b14f25a0f88adc97be871d06e00d57c03733d1140b27ad5f35e8b6','b4212d6b42472cfe5cd7a665cc7305bc0d53210ad023f44d4c53c4eed7e0714a');
INSERT INTO "ledger_entries" VALUES(18,'2027-01-01T17:37:18.967597Z','release','ann','breast','breast',NULL,NULL,'{"charge": 17, "result": "78439b55c4cb970b7dd6f37ed65292661878f3d6f78f51cbae842178c9c5c9b9"}','b4212d6b42472cfe5cd7a665cc7305bc0d53210ad023f44d4c53c4eed7e0714a','102b13872026bc6052997ce249872fce4bad1f0690b956ed7033b3ed55d5411a');
INSERT INTO "ledger_entries" VALUES(19,'2027-01-01T17:37:19.031707Z','account','sam','lung','lung',NULL,NULL,'{"epsilon": "10", "delta": "0.000001", "reserve": "0", "sources": ["other"]}','102b13872026bc6052997ce249872fce4bad1f0690b956ed7033b3ed55d5411a','62267ea9b8969cb3b643ad6e566a9a2d6bc1fed57acb3693908a0243e0d50df8');
INSERT INTO "ledger_entries" VALUES(20,'2027-01-01T17:37:19.031707Z','dataset','sam','lung','lung',NULL,NULL,'{"budget": {"epsilon": "10", "delta": "0.000001"}}','62267ea9b8969cb3b643ad6e566a9a2d6bc1fed57acb3693908a0243e0d50df8','20fc84a150b31aa0c61573a0f1b1a4cf9c6a7f78bfca45af29b0e1501251b78c');
INSERT INTO "ledger_entries" VALUES(21,'2027-01-01T17:37:19.077107Z','charge','ann','lung','lung',NULL,'0.02435597035951401','{"request": {"question": "q", "epsilon": 1}, "policy": null, "data_version": 1, "price": {"epsilon": "1", "noise": "gaussian", "currency": "rho", "amount": "0.02435597035951401", "loss": 0.02435597035951401}, "snapshot": null, "approval": null, "question": "9f8418d2c464172aa89112fc38ae68ac2ed0bf3a8555ddc276cb8f85798d7507", "spent": "0.02435597035951401"}','20fc84a150b31aa0c61573a0f1b1a4cf9c6a7f78bfca45af29b0e1501251b78c','f226376f10548a79b065405fa0605f32701d3741905ddd2356b526600d262b24');
INSERT INTO "ledger_entries" VALUES(22,'2027-01-01T17:37:19.077107Z','release','ann','lung','lung',NULL,NULL,'{"charge": 21, "result": "9b7784cd662bd9488f95a868ce415b48fe2bfc42ff9c5d84f9f0f6741000ca42"}','f226376f10548a79b065405fa0605f32701d3741905ddd2356b526600d262b24','069b352fac7ba65797e7a2494c02f5f0edaf8229b889e2b1ba3725fe8c824c86');
CREATE TABLE ledger_projects (
	name TEXT NOT NULL, 
	dataset TEXT NOT NULL, 
	account TEXT NOT NULL, 
	protocol TEXT NOT NULL, 
	epsilon TEXT NOT NULL, 
	allowance TEXT NOT NULL, 
	members JSON NOT NULL, 
	ends DATE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "ledger_projects" VALUES('one','breast','breast','IRB-7','0.3','0.3','["ann"]','2027-01-08');
CREATE TABLE ledger_schema (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT ledger_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "ledger_schema" VALUES('0001');
CREATE TABLE ledger_tokens (
	id TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	user TEXT NOT NULL, 
	label TEXT NOT NULL, 
	issued_at TEXT NOT NULL, 
	expires_at TEXT NOT NULL, 
	revoked BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "ledger_tokens" VALUES('795b7b263e2e8206','795b7b263e2e8206019d4914615172a97bb147b9ec64f532405fca07c97fb096','ann','','2026-12-30T17:37:18.484887Z','2027-03-30T17:37:18.484887Z',0);
CREATE TABLE ledger_users (
	name TEXT NOT NULL, 
	roles JSON NOT NULL, 
	datasets JSON NOT NULL, 
	disabled BOOLEAN NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "ledger_users" VALUES('ann','["analyst"]','[]',0);
CREATE INDEX ledger_entries_at ON ledger_entries (at);
CREATE INDEX ledger_entries_kind ON ledger_entries (kind, seq);
CREATE INDEX ledger_entries_actor ON ledger_entries (actor, seq);
CREATE INDEX ledger_entries_dataset ON ledger_entries (dataset, seq);
CREATE INDEX ledger_entries_project ON ledger_entries (project, seq);
CREATE TRIGGER ledger_append_only_update BEFORE update ON ledger_entries  BEGIN SELECT RAISE(ABORT, 'ledger entries are append-only'); END;
CREATE TRIGGER ledger_append_only_delete BEFORE delete ON ledger_entries  BEGIN SELECT RAISE(ABORT, 'ledger entries are append-only'); END;
CREATE TRIGGER ledger_append_only_insert BEFORE insert ON ledger_entries WHEN EXISTS (SELECT 1 FROM ledger_entries WHERE seq = NEW.seq) BEGIN SELECT RAISE(ABORT, 'ledger entries are append-only'); END;
CREATE INDEX ledger_attempts_question ON ledger_attempts (question, state, id);
CREATE INDEX ledger_attempts_period ON ledger_attempts (account, actor, counted_at, id);
CREATE INDEX ledger_attempts_lease ON ledger_attempts (lease_until) WHERE lease_until IS NOT NULL;
CREATE UNIQUE INDEX ledger_claims_key ON ledger_claims ("key");
CREATE INDEX ledger_claims_attempt ON ledger_claims (attempt);
CREATE INDEX ledger_claims_actor ON ledger_claims (actor, attempt);
CREATE INDEX ledger_claims_project ON ledger_claims (project, attempt);
CREATE INDEX ledger_approvals_digest ON ledger_approvals (digest);
CREATE INDEX ledger_approvals_state ON ledger_approvals (state, actor);
COMMIT;
