"""The `[server]` table of the configuration."""

from pydantic import BaseModel, ConfigDict


class ServerSettings(BaseModel):
    """Limits and identity settings of `dpsurv serve`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
