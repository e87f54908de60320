"""A job's results as SARIF 2.1.0 and as JUnit XML."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from urllib.parse import quote
from xml.etree import ElementTree

from deedbox.api import VERSION
from deedboxd.tools.ci.results import Finding, StepResult

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_MEANINGS = {
    "denied": "A build step attempted a forbidden {}, and was stopped",
    "audited": "A build step made a forbidden {}, which was let through",
    "changed": "A build step changed a file that git tracks",
    "left": "A build step left something that a later step or job would run ({})",
    "new": "A build step ran a program that the profile does not list",
    "uncovered": "A step of the job may have run outside the sandbox",
}


def sarif(steps: Sequence[StepResult]) -> bytes:
    checks = sorted({finding.check for step in steps for finding in step.findings})
    rules = [{"id": check, "shortDescription": {"text": _meaning(check)}} for check in checks]
    run = {
        "tool": {"driver": {"name": "Deedbox", "version": VERSION, "rules": rules}},
        "invocations": [_invocation(step) for step in steps],
        "results": [_result(f, step, index) for index, step in enumerate(steps) for f in step.findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1).encode() + b"\n"


def _meaning(check: str) -> str:
    verb, _, kind = check.partition("-")
    return _MEANINGS[verb].format(kind)


def _invocation(step: StepResult) -> dict[str, object]:
    notes = [("error", step.error)] * bool(step.error) + [("note", note) for note in step.notes]
    return {
        "executionSuccessful": not step.error,
        "exitCode": step.status,
        "toolExecutionNotifications": [{"level": level, "message": _message(text)} for level, text in notes],
        "properties": {"step": step.title, "run": step.run, "session": step.session, "logHead": step.head},
    }


def _result(finding: Finding, step: StepResult, invocation: int) -> dict[str, object]:
    # GitHub refuses a result that has no location.
    artifact = {"uri": quote(os.fsencode(finding.path or step.anchor)), "uriBaseId": "%SRCROOT%"}
    fingerprint = hashlib.sha256(finding.what.encode()).hexdigest()
    return {
        "ruleId": finding.check,
        "level": "error" if finding.fails else "warning",
        "message": _message(finding.text),
        "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": 1}}}],
        # GitHub reads only the second. Without it, it hashes the line, and findings that share one merge.
        "partialFingerprints": {
            "deedbox/v1": fingerprint,
            "primaryLocationLineHash": fingerprint[:16] + ":1",
        },
        "provenance": {"invocationIndex": invocation},
    }


def _message(text: str) -> dict[str, str]:
    """In a message, brackets make links and braces make placeholders."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[][\\]", r"\\\g<0>", text))}


def junit(steps: Sequence[StepResult]) -> bytes:
    root = ElementTree.Element("testsuites", name="deedbox")
    for step in steps:
        suite = ElementTree.SubElement(root, "testsuite", name=step.title, time=f"{step.seconds:.3f}")
        command = ElementTree.SubElement(suite, "testcase", classname="deedbox.step", name=step.title)
        if step.error:
            ElementTree.SubElement(command, "error", message=step.error)
        elif step.own_status:
            ElementTree.SubElement(command, "failure", message=f"the command's status was {step.own_status}")
        for finding in step.findings:
            case = ElementTree.SubElement(
                suite, "testcase", classname="deedbox." + finding.check, name=finding.what
            )
            if finding.fails:
                ElementTree.SubElement(
                    case, "failure", type=finding.check, message=finding.what
                ).text = finding.text
            else:
                # Jenkins and GitLab attach the file that [[ATTACHMENT|path]] names in a test's output.
                ElementTree.SubElement(case, "system-out").text = finding.text.replace("[[", "[\\[")
    for element in (root, *root):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(name, str(len(element.findall(".//" + tag))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
