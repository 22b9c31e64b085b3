"""OpenDP transformations and noise: all the code that touches a person's values."""

import os

# With backtraces on, each OpenDP error costs about 100 ms. Rust reads this on first use.
os.environ.setdefault("RUST_BACKTRACE", "0")

from opendp.mod import enable_features

enable_features("contrib", "honest-but-curious")
