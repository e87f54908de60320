"""Reads an agent's rule files, and gives the patches for them that `patches` works out."""

import os
from collections.abc import Sequence

from deedbox.api.text import printable
from deedbox.api.v1.compare_pb2 import RulePatch
from deedboxd.config.rule_files import locate
from deedboxd.host import disk
from deedboxd.policy.agent_rules import Place, RuleFile
from deedboxd.policy.masking import Masker, secrets_in
from deedboxd.policy.patterns import within
from deedboxd.tools.compare.agents import AgentSetup
from deedboxd.tools.compare.patches import Patched, patch_rules, unified_diff
from deedboxd.tools.compare.probe import Plan


def advise(agent: AgentSetup, plans: Sequence[Plan]) -> tuple[Patched | None, list[RulePatch]]:
    project, home = agent.effective.project, agent.context.home
    files = [
        RuleFile(each.path, (disk.read(each.path) or b"").decode(errors="replace"), each.scope)
        for each in locate(project, agent.context)
        if not each.is_folder and os.path.isfile(each.path) and os.access(each.path, os.R_OK)
    ]
    paths = {file.path for file in files}
    leaks = [(plan.rule, plan.variants) for plan in plans if plan.rule.source in paths and plan.rule.commands]
    place = Place(project.root, home, os.path.realpath)
    patched = patch_rules(agent.context.agent or "", files, place, leaks, os.path.exists)
    found = []
    for before, after in patched.files if patched else ():
        path = os.path.realpath(before.path)
        folder = next(each for each in (project.root, home, "/") if within(path, each))
        diff = unified_diff(os.path.relpath(path, folder), before.text, after.text)
        patch = RulePatch(folder=os.fsencode(folder), diff=os.fsencode(diff))
        patch.in_project = folder == project.root
        # What is shown is masked, since a settings file may hold a token beside its rules.
        lines = Masker(secrets_in(diff)).text(diff).replace("\r\n", "\n").removesuffix("\n").split("\n")
        patch.shown.extend("\t".join(map(printable, line.split("\t"))) for line in lines)
        found.append(patch)
    return patched, found
