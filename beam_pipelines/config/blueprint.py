"""From a config to checked steps, and from those to a Beam pipeline."""

import functools
import json
import os
from typing import Any, NamedTuple

import apache_beam as beam

from transforms.errors import ConfigError, Place
from transforms.job import Identity, JobSpec, StepSpec, identity_of, input_files, warnings_of
from transforms.steps import Step, WriteDataset, apply_job, reader_types, step_types
from transforms.writer import Launch

from .document import Config, as_yaml, make_importable
from .nodes import NodeReader, make_step, routes_of


class Prepared(NamedTuple):
    steps: list[StepSpec]
    #: These are given if the config is one job: readers, column steps and a writer.
    job: JobSpec | None = None
    launch: Launch | None = None
    identity: Identity | None = None

    def warnings(self) -> list[str]:
        return warnings_of(self.steps) + (self.job.output.warnings() if self.job else [])


class Blueprint:
    def __init__(self, config: Config, overwrite: bool = False) -> None:
        self._config, self._overwrite = config, overwrite
        # A function that a config names may lie in the working directory, or beside the config.
        make_importable(os.getcwd())
        if config.path:
            make_importable(os.path.dirname(os.path.abspath(config.path)))
        self._pipeline = NodeReader(config, overwrite).read_pipeline()
        self._steps = {node: node.step for node in self._pipeline.walk() if node.step}

    @property
    def data_paths(self) -> list[str]:
        return [path for step in self._steps.values() for path in step.data_paths()]

    @property
    def output_paths(self) -> list[str]:
        return [path for step in self._steps.values() if isinstance(step, WriteDataset) for path in step.data_paths()]

    def prepare(self) -> Prepared:
        """Finds the inputs and tokenizers, so that a mistake shows before any work starts."""
        described = {}
        for node, step in self._steps.items():
            with self._config.locating(node.keys):
                described[node] = step.describe()
                input_files([described[node]])
        routes = routes_of(self._pipeline)
        if routes is None:
            return Prepared(list(described.values()))
        places = {node: place for place, node in enumerate(routes.steps)}
        numbered = [[places[node] for node in route[:-1]] for route in routes.by_reader]
        with self._config.locating(routes.steps[-1].keys):
            job = JobSpec.of([described[node] for node in routes.steps], numbered)
            identity = identity_of(job)
            return Prepared(list(job.steps), job, Launch.of(job.output, identity), identity)

    def apply(self, pipeline: beam.Pipeline, prepared: Prepared) -> None:
        if prepared.job and prepared.launch:
            apply_job(pipeline, prepared.job, prepared.launch)
        elif self._is_a_chain_of_ours():
            self._apply_in_turn(pipeline)
        else:
            apply_with_beam_yaml(pipeline, self._config, self._overwrite)

    def _is_a_chain_of_ours(self) -> bool:
        outermost = self._pipeline
        is_plain = all(node.is_plain and node.input is None for node in outermost.walk())
        return is_plain and outermost.type == "chain" and all(node.step for node in outermost.members)

    def _apply_in_turn(self, pipeline: beam.Pipeline) -> None:
        current: Any = pipeline
        labels: set[str] = set()
        for number, (node, step) in enumerate(self._steps.items(), 1):
            label = f"{node.type}{number}" if node.type in labels else node.type
            labels.add(label)
            with self._config.locating(node.keys):
                current |= label >> step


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
        raise ConfigError(
            f"A config with several outputs, or with Beam's transforms, can hold only what YAML can ({error}). "
            'Name a function as "module:name".'
        ) from None


def _config_error_beneath(error: BaseException | None) -> ConfigError | None:
    while error is not None and not isinstance(error, ConfigError):
        error = error.__cause__
    return error
