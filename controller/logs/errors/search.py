"""Collects every error that a log shows, whether or not the program survived it."""

from collections.abc import Sequence

from controller.logs.errors.chains import finding_of
from controller.logs.errors.findings import Evidence, Finding
from controller.logs.errors.launchers import footer_lines, quoted_tracebacks
from controller.logs.errors.messages import find_messages
from controller.logs.errors.tracebacks import read_chains
from controller.logs.lines import LogLine


def find_errors(lines: Sequence[LogLine]) -> tuple[list[Finding], set[int]]:
    """Every error in order, and the numbers of the lines that are not the program's own output."""
    reports = footer_lines(lines)
    chains = read_chains([line for line in lines if line.number not in reports])
    chains += read_chains(list(quoted_tracebacks(lines)))
    for chain in chains:
        reports.update(range(chain[0].first.number, chain[-1].message[0].number + 1))
    findings = [finding for chain in chains if (finding := finding_of(chain))]
    findings += find_messages(lines, reports)
    for finding in findings:
        if finding.evidence > Evidence.MESSAGE:
            reports.update(range(finding.first, finding.last + 1))
    return sorted(findings, key=lambda finding: finding.line.number), reports
