"""Users and their tokens. The ledger keeps and logs them; the caller decides what a role may do."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import timedelta
from typing import get_args

from sqlalchemy import ColumnElement, Executable, bindparam, select

from accountant.accounts import dataset_of
from accountant.chain import Chain, Transaction
from accountant.encoding import checked_name
from accountant.errors import Invalid, NotFound
from accountant.records import Role, Token, User
from accountant.tables import tokens, users

TOKEN_LIFETIME = timedelta(days=90)
MAX_TOKEN_LIFETIME = timedelta(days=3660)
TOKEN_PREFIX = "dpsurv_"
# A token's public id is the start of its hash, so the chain vouches for the hash as well.
TOKEN_ID_LENGTH = 16

_TOKENS = select(*(tokens.c[field] for field in Token.model_fields))
_BY_TOKEN = (
    select(users)
    .join(tokens, tokens.c.user == users.c.name)
    .where(tokens.c.id == bindparam("id"), tokens.c.expires_at > bindparam("now"))
    .where(~tokens.c.revoked, ~users.c.disabled)
)
_BY_SECRET = _BY_TOKEN.where(tokens.c.hash == bindparam("hash"))


class Users:
    """`ledger.users`"""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def add(
        self, name: str, *, roles: Iterable[str], datasets: Iterable[str] = (), actor: str
    ) -> User:
        checked_name(name, "a user's name")
        with self._chain.write() as tx:
            for taken in tx.execute(select(users.c.name)).scalars().all():
                if taken.casefold() == name.casefold():
                    raise Invalid(f"there is already a user {taken!r}")
            user = User(
                name=name, roles=_roles(roles), datasets=_datasets(tx, datasets), disabled=False
            )
            tx.execute(users.insert(), user.model_dump())
            tx.append("user", actor, {"act": "added", "user": user})
            return user

    def change(
        self,
        name: str,
        *,
        roles: Iterable[str] | None = None,
        datasets: Iterable[str] | None = None,
        disabled: bool | None = None,
        actor: str,
    ) -> User:
        """Replace what is given. Disabling a user also revokes their tokens, for good."""
        with self._chain.write() as tx:
            before = user_of(tx, name)
            user = User(
                name=name,
                roles=before.roles if roles is None else _roles(roles),
                datasets=before.datasets if datasets is None else _datasets(tx, datasets),
                disabled=before.disabled if disabled is None else disabled,
            )
            tx.execute(users.update().where(users.c.name == name), user.model_dump())
            tx.append("user", actor, {"act": "disabled" if disabled else "changed", "user": user})
            if disabled:
                revoke_tokens(tx, actor, tokens.c.user == name)
            return user

    def get(self, name: str) -> User:
        with self._chain.read() as tx:
            return user_of(tx, name)

    def all(self) -> list[User]:
        with self._chain.read() as tx:
            return [User(**row._asdict()) for row in tx.execute(select(users).order_by("name"))]

    def issue_token(
        self, user: str, *, lifetime: timedelta = TOKEN_LIFETIME, label: str = "", actor: str
    ) -> tuple[str, Token]:
        """A new secret, which can never be shown again, and its record."""
        if not timedelta(0) < lifetime <= MAX_TOKEN_LIFETIME:
            raise Invalid("a token's lifetime must be above zero and at most ten years")
        secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
        with self._chain.write() as tx:
            if user_of(tx, user).disabled:
                raise Invalid(f"user {user!r} is disabled")
            token = Token(
                id=token_id(secret),
                user=user,
                label=label,
                issued_at=tx.now,
                expires_at=tx.now + lifetime,
                revoked=False,
            )
            tx.execute(tokens.insert(), {**token.model_dump(), "hash": _hashed(secret)})
            tx.append("token", actor, {"act": "issued", "token": token})
        return secret, token

    def revoke_token(self, token_id: str, *, actor: str) -> Token:
        """It fails from the next request on, in every process."""
        with self._chain.write() as tx:
            revoke_tokens(tx, actor, tokens.c.id == token_id)
            row = tx.execute(_TOKENS.where(tokens.c.id == token_id)).first()
            if row is None:
                # Not quoted: a secret pasted by mistake must not reach a log.
                raise NotFound("no token has that id")
            return Token(**row._asdict())

    def tokens(self, user: str | None = None) -> list[Token]:
        query = _TOKENS if user is None else _TOKENS.where(tokens.c.user == user)
        with self._chain.read() as tx:
            return [Token(**row._asdict()) for row in tx.execute(query.order_by("issued_at"))]

    def authenticate(self, secret: str) -> User | None:
        """The holder, or None if the token is unknown, expired or revoked, or its user disabled."""
        return self._holder(_BY_SECRET, id=token_id(secret), hash=_hashed(secret))

    def holder(self, token_id: str) -> User | None:
        """`authenticate` for a session that has shown the secret before and kept only its id."""
        return self._holder(_BY_TOKEN, id=token_id)

    def _holder(self, query: Executable, **token: str) -> User | None:
        with self._chain.read() as tx:
            row = tx.execute(query, {"now": tx.now, **token}).first()
            return None if row is None else User(**row._asdict())


def token_id(secret: str) -> str:
    return _hashed(secret)[:TOKEN_ID_LENGTH]


def user_of(tx: Transaction, name: str) -> User:
    row = tx.execute(select(users).where(users.c.name == name)).first()
    if row is None:
        raise NotFound(f"there is no user {name!r}")
    return User(**row._asdict())


def revoke_tokens(tx: Transaction, actor: str, *which: ColumnElement[bool]) -> int:
    rows = tx.execute(_TOKENS.where(~tokens.c.revoked, *which)).all()
    for row in rows:
        tx.execute(tokens.update().where(tokens.c.id == row.id).values(revoked=True))
        token = Token(**{**row._asdict(), "revoked": True})
        tx.append("token", actor, {"act": "revoked", "token": token})
    return len(rows)


def _hashed(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _roles(roles: Iterable[str]) -> tuple[Role, ...]:
    given, known = set(roles), get_args(Role)
    if not given or not given.issubset(known):
        raise Invalid(f"a user needs one or more of the roles {', '.join(known)}")
    return tuple(role for role in known if role in given)


def _datasets(tx: Transaction, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dataset_of(tx, name).name for name in sorted(set(names)))
