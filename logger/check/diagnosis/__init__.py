"""Why a run fails validation, and the mapping lines that fix it."""
