"""Runs ASAM's checkers, in their own environment, and prints each faulty file's findings."""

import json
import logging
import sys

import qc_opendrive.main
import qc_openscenario.main
from qc_baselib import Configuration, Result, StatusType


def findings(path):
    bundle = qc_openscenario.main if path.endswith(".xosc") else qc_opendrive.main
    name, config, result = bundle.constants.BUNDLE_NAME, Configuration(), Result()
    config.set_config_param("InputFile", path)
    result.register_checker_bundle(name=name, description="", version="", summary="")
    bundle.run_checks(config, result)
    for checker in result.get_checker_results(name):
        yield from (f"{checker.checker_id}: {issue.description}" for issue in checker.issues)
        # A rule for another version of the standard is skipped, and says so.
        if checker.status != StatusType.COMPLETED and "Version" not in checker.summary:
            yield f"{checker.checker_id}: {checker.summary}"


logging.disable()
print(json.dumps({path: found for path in sys.argv[1:] if (found := list(findings(path)))}))
