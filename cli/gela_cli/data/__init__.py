"""`gela data VERB`."""

from typing import Any

import tyro

from gela_cli import flags
from gela_cli.data import aerial, chat, checking, ground, indoor, routes
from gela_envs import find_task

VERBS: dict[str, Any] = {
    "validate": checking.validate,
    "stats": checking.stats,
    "record": aerial.record,
    "discretise": aerial.discretise,
    "instruct": aerial.instruct,
    "split": aerial.split,
    "routes": routes.routes,
    "export-tasks": indoor.export_tasks,
    "import-labels": indoor.import_labels,
    "ground": ground.ground,
    "speak": indoor.speak,
    "export-chat": chat.export_chat,
    "houses": indoor.houses,
    "r4r": indoor.r4r,
}


def main(arguments: list[str]) -> int | None:
    if arguments[:1] in (["validate"], ["stats"]):
        return flags.run_with_options(VERBS[arguments[0]], arguments[1:], f"gela data {arguments[0]}", subsets=False)
    if arguments[:1] == ["export-chat"]:
        r2r = find_task("r2r").options()
        return flags.run_for_task(chat.export_chat, arguments[1:], "gela data export-chat", flags.offered_in_words, r2r)
    return tyro.extras.subcommand_cli_from_dict(VERBS, args=arguments, prog="gela data")
