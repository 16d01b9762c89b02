"""Has Beam's launcher build a config that uses its transforms or features."""

import functools
import json
import os
from typing import Any

import apache_beam as beam

from transforms.errors import ConfigError, Place
from transforms.steps import Step, reader_types, step_types

from .document import Config
from .nodes import make_step
from .spelling import as_yaml


def apply_with_beam_yaml(pipeline: beam.Pipeline, config: Config, overwrite: bool) -> None:
    try:
        from apache_beam.yaml import yaml_provider, yaml_transform
    except ImportError:
        raise ConfigError('This config needs Beam YAML: pip install "apache-beam[yaml]".') from None

    def make(name: str, /, **arguments: Any) -> Step:
        return make_step(name, arguments, overwrite)

    factories = {name: functools.partial(make, name) for name in step_types()}
    ours = yaml_provider.InlineProvider(factories, [reader.__name__ for reader in reader_types()])
    document = yaml_transform.yaml.load(config.text or _as_text(config), Loader=yaml_transform.SafeLineLoader)
    # A config that Beam's launcher can run lists our transforms too. Ours must be the ones that are used.
    others = yaml_provider.parse_providers(config.path, document.pop("providers", []))
    others = [other for other in others if factories.keys().isdisjoint(other.provided_transforms())]
    try:
        yaml_transform.expand_pipeline(pipeline, document, yaml_provider.merge_providers([ours], others), None)
    except (ValueError, TypeError, RuntimeError) as error:
        place = Place(config.path) if config.path else None
        ours_beneath = _config_error_beneath(error)
        if ours_beneath and ours_beneath.advice:  # which Beam has put into words, in Python's terms
            raise ConfigError(ours_beneath.reason, place=place, advice=ours_beneath.advice) from error
        raise ConfigError(str(error), place=place) from error


def _as_text(config: Config) -> str:
    try:
        return as_yaml(json.loads(json.dumps(config.document, default=os.fspath)))
    except TypeError as error:
        raise ConfigError(f"A config with Beam's transforms can hold only what YAML can: {error}.") from None


def _config_error_beneath(error: BaseException | None) -> ConfigError | None:
    while error is not None and not isinstance(error, ConfigError):
        error = error.__cause__
    return error
