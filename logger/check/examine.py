"""One run through every check."""

from simlog.logger.check.timing import check_timing
from simlog.logger.signals.series import read_signals
from simlog.logger.store.reader import RunReader
from simlog.schemas.findings import SEVERITIES, Finding


def examine(reader: RunReader) -> list[Finding]:
    found = list(check_timing(read_signals(reader), reader.manifest))
    return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))
