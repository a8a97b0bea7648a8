"""Every subcommand, by name. A command's module is imported only when it runs."""

from typing import NamedTuple


class Entry(NamedTuple):
    target: str
    summary: str
    extra: str | None = None


_SDK = "bioauth._cli"
_LAB = "bioauth_lab.cli"
_OPERATOR = "bioauth_server.cli"

COMMANDS = {
    "enroll": Entry(f"{_SDK}.wearers:enroll", "enrol a wearer from a recording"),
    "verify": Entry(f"{_SDK}.wearers:verify", "check a recording against an enrolled wearer"),
    "sign": Entry(f"{_SDK}.wearers:sign", "sign a message with the key that a pulse unlocks"),
    "refresh": Entry(f"{_SDK}.wearers:refresh", "add a template for the same key"),
    "new-code": Entry(f"{_SDK}.wearers:new_code", "replace a wearer's recovery code"),
    "users": Entry(f"{_SDK}.wearers:users", "list the enrolled wearers"),
    "remove": Entry(f"{_SDK}.wearers:remove", "erase a wearer's enrolment"),
    "join": Entry("bioauth_edge.cli:join", "join a federation with an invite", "device"),
    "add-data": Entry("bioauth_edge.cli:add_data", "keep a recording for training", "device"),
    "list-data": Entry("bioauth_edge.cli:list_data", "list a wearer's training data", "device"),
    "drop-data": Entry("bioauth_edge.cli:drop_data", "erase a wearer's training data", "device"),
    "train": Entry("bioauth_edge.cli:train", "take part in the federation's round", "device"),
    "sync": Entry("bioauth_edge.cli:sync", "verify missed rounds and install the model", "device"),
    "login": Entry("bioauth_edge.cli:login", "sign an edge server's login challenge", "device"),
    "forget": Entry(f"{_SDK}.forget:forget", "have a federation forget data, a device or a person"),
    "inspect": Entry(f"{_SDK}.inspect:inspect", "show what was understood of a recording"),
    "evaluate": Entry(f"{_LAB}.evaluate:evaluate", "measure a model's error rates", "lab"),
    "pretrain": Entry(f"{_LAB}.pretrain:pretrain", "train the network on data you hold", "lab"),
    "calibrate": Entry(f"{_LAB}.calibrate:calibrate", "set a model's threshold", "lab"),
    "export": Entry(f"{_LAB}.export:export", "write a model as one ONNX file", "lab"),
    "data": Entry(f"{_LAB}.data:data", "list the public data sets, or fetch one", "lab"),
    "experiment": Entry(f"{_LAB}.experiment:experiment", "run a study, with plots", "lab"),
    "simulate": Entry(f"{_LAB}.simulate:simulate", "run a federation on one machine", "lab"),
    "init": Entry(f"{_OPERATOR}.init:init", "make a federation's keys and config", "aggregator"),
    "serve": Entry(f"{_OPERATOR}.serve:serve", "run a central or an edge server", "aggregator"),
    "plan": Entry(f"{_LAB}.plan:plan", "forecast a fleet's noise and privacy", "central"),
    "invite": Entry(f"{_OPERATOR}.members:invite", "make invites for devices", "aggregator"),
    "revoke": Entry(f"{_OPERATOR}.members:revoke", "shut a device or server out", "aggregator"),
    "add-edge": Entry(f"{_OPERATOR}.members:add_edge", "register an edge server", "aggregator"),
    "status": Entry(f"{_OPERATOR}.rounds:status", "show how a federation is doing", "aggregator"),
    "round": Entry(f"{_OPERATOR}.rounds:round_", "open or close a round now", "aggregator"),
    "promote": Entry(f"{_OPERATOR}.releasing:promote", "release a trained model", "aggregator"),
    "rollback": Entry(f"{_OPERATOR}.releasing:rollback", "return to a release", "aggregator"),
    "backup": Entry(f"{_OPERATOR}.recovery:backup", "back a central server up", "aggregator"),
    "restore": Entry(f"{_OPERATOR}.recovery:restore", "rebuild one from a backup", "central"),
    "rotate-key": Entry(f"{_OPERATOR}.recovery:rotate_key", "change the log's key", "aggregator"),
    "fetch-log": Entry(f"{_OPERATOR}.rounds:fetch_log", "copy the log to audit it", "aggregator"),
    "strategies": Entry("bioauth_models.strategies.cli:strategies", "list the training methods"),
    "audit": Entry(f"{_SDK}.audit:audit", "recheck a federation's log, with no secret", "audit"),
    "bench": Entry(f"{_LAB}.bench:bench", "measure speed and size beside baselines", "lab"),
    "capacity": Entry(f"{_LAB}.capacity:capacity", "measure an edge server under load", "lab"),
    "demo": Entry(f"{_LAB}.demo:demo", "see all of it work on synthetic people", "lab"),
}
