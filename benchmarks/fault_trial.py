"""Two servers on one ledger, what their clients were told, and the audit of one by the other."""

import itertools
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal

import dpsurv_gateway as dpsurv
from accountant.verification import verify_export
from benchmarks.fault_servers import ForkedServer
from dpsurv_gateway.operations import gateway_errors
from tests.institutions import make_site

BUDGET = Decimal(10)
# So little that the budget outlasts any fault, and is still there to be fought over afterwards.
PITTANCE = Decimal("0.001")
CLIENTS = 32


@contextmanager
def trial(parent, folder, ledger, anchors=None):
    """On PostgreSQL the servers are replicas, with an anchor each. On SQLite they share one."""
    site = make_site(folder, people=300, max_people=1000, ledger=ledger).read_text()
    with ExitStack() as stack:
        servers = []
        for name in "ab":
            anchor = (anchors or folder) / f"{'a' if ledger.startswith('sqlite') else name}.anchor"
            config = folder / f"{name}.toml"
            config.write_text(f"anchor = {json.dumps(str(anchor))}\n{site}")
            servers.append(ForkedServer(parent, config))
            stack.callback(servers[-1].kill)
        yield Trial(servers, stack)


class Trial:
    def __init__(self, servers, stack):
        self.servers, self._stack = servers, stack
        self.pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        self.keys = (f"request {n}" for n in itertools.count())
        self.acknowledged, self.in_doubt, self.told = {}, {}, Counter()
        self._two_answers = set()
        with dpsurv.open(servers[0].config) as steward:
            steward.add_user("ann", roles=("analyst", "auditor"), datasets=("breast",))
            self.public_key = steward.audit_checkpoint().public_key
        self.sign_in()
        self.start()

    def start(self):
        for server in self.servers:
            server.start()
        for server in self.servers:
            server.wait()

    def sign_in(self):
        with dpsurv.open(self.servers[0].config) as steward:
            token = steward.issue_token("ann").secret
        connections = (dpsurv.connect(s.url, token=token, retries=0) for s in self.servers)
        self.gateways = [self._stack.enter_context(gateway) for gateway in connections]

    def ask(self, server, key, epsilon=PITTANCE):
        """Send one request once. Its key is also its purpose, which finds it in the ledger."""
        request = {"by": "therapy", "epsilon": epsilon, "fresh": True, "purpose": key}
        try:
            result = self.gateways[server].run(
                "breast", "logrank_test", request | {"idempotency_key": key}
            )
        except dpsurv.Unavailable:
            self.in_doubt[key], outcome = epsilon, "unavailable"
        except (dpsurv.BudgetExceeded, dpsurv.ReleaseLost) as error:
            outcome = type(error).__name__
        else:
            outcome = "answered"
            if self.acknowledged.setdefault(key, result) != result:
                self._two_answers.add(key)
        self.told[outcome] += 1
        return outcome

    def send(self, count, epsilon=PITTANCE, to=(0, 1)):
        """New requests, spread over the servers, as futures."""
        servers = itertools.islice(itertools.cycle(to), count)
        return [self.pool.submit(self.ask, s, next(self.keys), epsilon) for s in servers]

    def settle(self):
        """Send each request that is in doubt again, under its key, and count what became of it."""
        keys, self.in_doubt = self.in_doubt, {}
        entries = self._entries()
        released = {e["detail"]["charge"] for e in entries if e["kind"] == "release"}
        charges = {_key(e): e["seq"] for e in entries if e["kind"] == "charge"}
        list(self.pool.map(self.ask, itertools.cycle((0, 1)), keys, keys.values()))
        assert not self.in_doubt, "a retry was left unanswered"
        stages = {False: "charged only", True: "stored, not delivered"}
        return Counter(
            stages[charges[key] in released] if key in charges else "not charged" for key in keys
        )

    def drain(self):
        """Eight requests race for what is left, which pays for three."""
        left = self.gateways[0].budget("breast").remaining.exact
        third = (left / 3).quantize(PITTANCE, "ROUND_DOWN")
        outcomes = Counter(sent.result() for sent in self.send(8, third))
        assert outcomes == {"answered": 3, "BudgetExceeded": 5}, outcomes

    def audit(self, forgotten=()):
        """Counts of what must never happen. A restored backup has `forgotten` some keys."""
        kept = {key: result for key, result in self.acknowledged.items() if key not in forgotten}
        entries = self._entries()
        charges = [entry for entry in entries if entry["kind"] == "charge"]
        paid = Counter(map(_key, charges))
        charged = {entry["seq"] for entry in charges}
        released = [entry["detail"]["charge"] for entry in entries if entry["kind"] == "release"]
        stored = self._stored()
        # From the clients' side, so that it does not rest on the ledger's own sums.
        disclosed = sum(Decimal(str(result.cost.epsilon)) for result in self.acknowledged.values())
        spent = self.gateways[0].budget("breast").spent.exact
        return {
            "overspent": int(not disclosed <= spent <= BUDGET),
            "released without a charge": sum(key not in paid for key in kept)
            + sum(charge not in charged for charge in released),
            "charged twice": sum(count > 1 for count in paid.values()),
            "answered in two ways": len(self._two_answers),
            "acknowledged and lost": sum(stored.get(key) != result for key, result in kept.items()),
            "failed to verify": int(not self.verifies(kept)),
        }

    def verifies(self, keys):
        """Whether the live chain passes, and its export holds these requests' receipts."""
        receipts = [self.acknowledged[key].receipt for key in keys]
        try:
            self.gateways[0].audit_verify(public_key=self.public_key)
            with gateway_errors():
                verify_export(self.gateways[1].audit_export(), self.public_key, receipts)
        except dpsurv.VerificationFailed:
            return False
        return True

    def _entries(self):
        return [json.loads(line) for line in self.gateways[0].audit_export()][:-1]

    def _stored(self):
        stored, before = {}, None
        while page := self.gateways[1].releases(before=before, limit=1000):
            stored |= {release.request["purpose"]: release.result for release in page}
            before = page[-1].id
        return stored


def _key(charge):
    return charge["detail"]["request"]["purpose"]
