"""Hydra: composing `conf/` with overrides, and building objects from the result."""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, NoReturn

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, InstantiationException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf._utils import get_yaml_loader
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException, ValidationError

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.core.trust import is_trusted_class, module_of
from asr.settings.check import check_settings, refuse_key, refuse_value
from asr.settings.effects import check_effects
from asr.settings.schema import SCHEMAS, Train
from asr.settings.typed import typed

LATER_GROUPS = {"distill"}  # a settings file of an earlier release lacks them
PATH_KEYS = (
    ".dir",
    ".path",
    "finetune.from",
    "finetune.cache",
    "finetune.general",
    "distill.from",
    "distill.cache",
    "decoder.lm",
    "decoder.hotwords",
)
MAX_VALUES = 100_000  # a real config has a few hundred; YAML's aliases and pickle's references can make endless ones
FOLLOW_THE_LOSS = ("topology", "trivial_head", "ctc_head")  # keys of the model group
# The classes that a settings file may name. It can come from a stranger's run folder, so it must run no other code.
FILE_TARGETS = re.compile(
    r"asr\.(models|decoding)\.[A-Z]\w*|asr\.decoding\.(greedy|beam)_search"
    r"|asr\.training\.criterion\.Criterion|asr\.data\.augment\.SpecAugment"
    r"|lightning\.pytorch\.(loggers|callbacks|strategies|profilers)\.[A-Z]\w*"
)

OmegaConf.register_new_resolver("asr.used", bool, replace=True)


def config_dir() -> Path:
    """`conf/` lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def compose(name: str, overrides: Sequence[str], own_dir: Path | None = None) -> DictConfig:
    """`conf/NAME.yaml` with `overrides` applied, every interpolation resolved, and every setting checked.

    A YAML file among `overrides`, such as a run's `train.yaml`, holds every setting, and takes the place of `conf/`.
    `own_dir` is a user's folder, laid out as `conf/` is, that adds choices to its groups.
    """
    overrides = [overrides] if isinstance(overrides, str) else overrides
    files = [Path(override) for override in overrides if is_settings_file(override)]
    changes = [quote_path(override) for override in overrides if not is_settings_file(override)]
    if len(files) > 1:
        raise InputError(f"give one settings file, not both {files[0]} and {files[1]}")
    if own := [key for key in given_keys(changes) if key.startswith("hydra")]:
        raise InputError(f"{own[0]} would have no effect, since Hydra only composes the settings here")
    for change in changes:
        key, _, choice = change.partition("=")
        if "." in key and (config_dir() / key.replace(".", "/") / f"{choice[:100]}.yaml").is_file():
            raise InputError(f"{key} is a group of settings; choose one with {key.replace('.', '/')}={choice}")
    if own_dir and not own_dir.is_dir():
        raise InputError(f"--config-dir {own_dir} is no folder")
    search_path = [f"hydra.searchpath=[{_quoted(f'file://{own_dir.resolve()}')}]"] if own_dir else []
    try:
        config = _hydra_compose(_store_file(name, files[0], changes) if files else name, [*changes, *search_path])
        if missing := OmegaConf.missing_keys(config):
            raise InputError("missing setting: give " + " ".join(f"{key}=..." for key in sorted(missing)))
        settings: Any = OmegaConf.to_container(config, resolve=True)
        composed = OmegaConf.create(settings, flags={"struct": True})
    except (HydraException, OmegaConfBaseException) as error:
        _explain(error, SCHEMAS[name])
    check_settings(SCHEMAS[name], settings)
    check_effects(dict(flatten(settings)), given_keys(changes))
    return composed


def train_settings(overrides: Sequence[str], own_dir: Path | None = None) -> Train:
    """The typed settings of `asr train` with `overrides`. Folders that they do not name get placeholders."""
    folders = [] if any(map(is_settings_file, overrides)) else ["data.dir=DATA", "run.dir=RUN"]
    return typed(Train, plain(compose("train", [*folders, *overrides], own_dir)))


def _hydra_compose(name: str, overrides: Sequence[str]) -> DictConfig:
    try:
        with hydra.initialize_config_dir(str(config_dir()), version_base="1.3"):
            return hydra.compose(name, list(overrides))
    except ValueError as error:
        if isinstance(error, HydraException | OmegaConfBaseException):
            raise
        groups = [
            override for override in overrides if (config_dir() / override.lstrip("+").partition("=")[0]).is_dir()
        ]
        raise InputError(f"cannot apply {' '.join(groups) or 'the overrides'}: {error}") from None


def is_settings_file(override: str) -> bool:
    return override.endswith((".yaml", ".yml")) and not re.match(r"[+~]*[\w./]+=", override)


def given_keys(overrides: Sequence[str]) -> set[str]:
    """The dotted keys and the groups that `overrides` set."""
    return {override.lstrip("+~").partition("=")[0] for override in overrides if not is_settings_file(override)}


def _store_file(name: str, path: Path, changes: Sequence[str]) -> str:
    """Put the settings in `path` into the ConfigStore, and return the name that they have there."""
    try:
        settings = yaml.load(read_text(path), get_yaml_loader())  # safe, and it takes 1e-3 for a number
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not plain YAML: {' '.join(str(error).split())}") from None
    groups_needed = {field.name for field in fields(SCHEMAS[name])} - LATER_GROUPS
    if not isinstance(settings, dict) or not groups_needed <= settings.keys():
        raise InputError(f"{path} does not hold whole settings, as a run's train.yaml does")
    given = given_keys(changes)
    if groups := [key for key in given if (config_dir() / key).is_dir()]:
        raise InputError(f"{path} has already chosen every group, so change single keys and not {groups[0]}=")
    for key in given & {"trainer.logger", "trainer.callbacks", "trainer.plugins"}:  # the command line replaces them
        if isinstance(settings.get("trainer"), dict):
            settings["trainer"][key.removeprefix("trainer.")] = None
    nodes = list(walk(settings, path))
    named = targets(settings, path)
    try:
        check_settings(SCHEMAS[name], settings := _with_later_keys(name, settings))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for node in nodes:
        if isinstance(node, str) and "${" in node:
            raise InputError(f"{path} holds the interpolation '{node}', which a settings file may not")
    for target in named:
        if not (FILE_TARGETS.fullmatch(target) or is_trusted_class(target)):
            raise InputError(f"{path} names _target_ '{target}'; if you trust it, give --trust {module_of(target)}")
    if "model" in settings:
        links: Any = OmegaConf.to_container(OmegaConf.load(config_dir() / "model/transducer.yaml"))
        settings["model"] |= {key: links[key] for key in FOLLOW_THE_LOSS}
    ConfigStore.instance().store("from_file", {"defaults": [f"{name}_schema", "_self_"], **settings})
    return "from_file"


def _with_later_keys(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    """A file from an earlier release lacks the keys that have come since. Their defaults change nothing."""
    defaults: Any = OmegaConf.to_container(_hydra_compose(name, []), resolve=True)
    return _merged(defaults, settings)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if changes.get("_target_") not in (None, base.get("_target_")):  # another class has other keys
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _explain(error: Exception, schema: type) -> NoReturn:
    """Hydra's and OmegaConf's errors, as one line in the schema's words."""
    if isinstance(error, MissingConfigException):
        choices = f"; choose from {', '.join(o for o in error.options if o != 'base')}" if error.options else ""
        raise InputError(f"unknown config '{error.missing_cfg_file}'{choices}, or give its --config-dir") from None
    reason = str(error).splitlines()[0]
    cause = error.__cause__ or error
    if unknown := re.match(r"Could not (?:override|find) '(.*?)'", reason):
        refuse_key(schema, unknown[1].replace("/", "."))
    if isinstance(cause, ValidationError) and (override := re.match(r"Error merging override \+*(.*?)=(.*)", reason)):
        refuse_value(schema, *override.groups())
    if isinstance(cause, ValidationError) and cause.full_key:
        refuse_value(schema, cause.full_key, cause.value)
    if isinstance(cause, ConfigKeyError | ConfigAttributeError) and cause.full_key:
        refuse_key(schema, cause.full_key)
    raise InputError(f"cannot apply {getattr(error, 'override', None) or 'the overrides'}: {reason}") from None


def describe(name: str, overrides: Sequence[str], own_dir: Path | None = None) -> str:
    """The composed settings as YAML, after a comment that lists each group's choices."""
    groups: dict[str, list[str]] = {}
    for folder in filter(None, [config_dir(), own_dir]):
        for path in sorted(folder.glob("*/**/*.yaml")):
            if path.stem != "base":
                groups.setdefault(path.parent.relative_to(folder).as_posix(), []).append(path.stem)
    choices = "".join(f"# {group}={'|'.join(options)}\n" for group, options in groups.items())
    return choices + OmegaConf.to_yaml(compose(name, overrides, own_dir))


def instantiate(node: Any, **arguments: Any) -> Any:
    """Build the object that `node` describes. A class that is missing, or refuses a setting, is the user's error."""
    try:
        return hydra.utils.instantiate(plain(node), _convert_="all", **arguments)
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, ValueError | TypeError | ImportError):
            raise InputError(_with_remedy(str(cause).splitlines()[0])) from None
        if cause is None:
            raise InputError(str(error).splitlines()[0]) from None
        raise


def _with_remedy(message: str) -> str:
    """Python's words for the two usual slips in the config of a user's own class."""
    if re.search(r"missing .* argument.*'(bins|vocab_size|outputs)'", message):
        return f"{message}; the model supplies it once the class's config has _partial_: true"
    if unexpected := re.search(r"unexpected keyword argument '(\w+)'", message):
        return f"{message}; if a preset sets it, remove it as in '~model.encoder.{unexpected[1]}'"
    return message


def plain(settings: Any) -> dict[str, Any]:
    """A copy of a `DictConfig`, or of one of the schema's dataclasses, as plain dicts and lists."""
    if isinstance(settings, DictConfig):
        return OmegaConf.to_container(settings)  # type: ignore[return-value]
    return asdict(settings) if is_dataclass(settings) and not isinstance(settings, type) else deepcopy(settings)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """(dotted key, value) for every leaf."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def walk(config: Any, source: object) -> Iterator[Any]:
    """`config` and everything inside it, in lists too."""
    nodes = [config]
    for node in nodes:
        if len(nodes) > MAX_VALUES:
            raise InputError(f"{source} has more than {MAX_VALUES:,} values in its config")
        yield node
        if isinstance(node, dict):
            nodes.extend(node.values())
        elif isinstance(node, list | tuple):
            nodes.extend(node)


def targets(config: Any, source: object) -> list[str]:
    """Every `_target_` inside `config`."""
    return [str(node["_target_"]) for node in walk(config, source) if isinstance(node, dict) and "_target_" in node]


def quote_path(override: str) -> str:
    """Paths hold characters that mean something to Hydra's grammar: commas, brackets, accents, leading zeros."""
    key, _, value = override.partition("=")
    if key == "data.dir" and value.startswith("[") and value.endswith("]"):  # the folders of a mix
        folders = ",".join(_quoted(folder.strip()) for folder in value[1:-1].split(","))
        return override if re.search(r"""[\[, ]['"$]""", value) else f"{key}=[{folders}]"
    if key.endswith(PATH_KEYS) and value not in ("", "null") and value[0] not in "'\"$":
        return f"{key}={_quoted(value)}"
    return override


def _quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", r"\'"))
