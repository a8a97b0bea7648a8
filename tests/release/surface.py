"""Everything public that a program can depend on, as one line of text each."""

import argparse
import contextlib
import dataclasses
import enum
import inspect
import io
import re
import tomllib
from pathlib import Path
from unittest import mock

import httpx

import bioauth
import bioauth_edge
from bioauth._cli.dispatch import HelpShown
from bioauth._cli.main import main

_PROTOCOL_METHODS = ("__enter__", "__exit__", "__bool__", "__len__", "__iter__", "__contains__")


def library():
    for package in (bioauth, bioauth_edge):
        for name in package.__all__:
            path, value = f"{package.__name__}.{name}", getattr(package, name)
            yield f"name {path}"
            yield from _class(path, value) if inspect.isclass(value) else _callable(path, value)


def _class(path, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"member {path}.{member.name} = {member.value}" for member in kind)
        return
    if issubclass(kind, BaseException):
        yield f"code {path} = {kind.code}"
        yield from (f"base {path} < {base.__name__}" for base in kind.__mro__[1:-1])
        return
    # Only the SDK builds these, so their constructors aren't public.
    if kind.__name__ not in ("Capture", "Monitor", "UnlockedKey"):
        yield from _callable(path, kind)
    if dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind)]
        yield from (f"name {path}.{name}" for name in fields if not name.startswith("_"))
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_") or name in _PROTOCOL_METHODS:
            yield f"name {path}.{name}"
            if inspect.isroutine(member) and not name.startswith("_"):
                yield from _callable(f"{path}.{name}", member)


def _callable(path, function):
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name == "self":
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"position {path}({name}) = {position}"
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"keyword {path}({name})"
        has_default = parameter.default is not parameter.empty
        yield f"{'optional' if has_default else 'required'} {path}({name})"


def commands():
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main(["--help"])
    listed = re.findall(r"^  ([a-z][a-z-]+)  +\S", output.getvalue(), re.MULTILINE)
    for name in listed:
        yield from _command(f"bioauth {name}", _parser_of(name))


def _parser_of(name):
    parsers = []

    def capture(parser, *_):
        parsers.append(parser)
        if parser.prog != "bioauth":
            raise HelpShown(0)
        return argparse.Namespace(command=name), []

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", capture),
        contextlib.suppress(SystemExit),
    ):
        main([name])
    return parsers[-1]


def _command(path, parser):
    yield f"command {path}"
    positions = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        for flag in action.option_strings or [f"#{positions.index(action)}"]:
            yield f"argument {path} {flag}"
            yield f"{'required' if action.required else 'optional'} {path} {flag}"
            yield from (f"choice {path} {flag} {choice}" for choice in action.choices or ())
        if isinstance(action.choices, dict):
            for name, child in action.choices.items():
                if isinstance(child, argparse.ArgumentParser):
                    yield from _command(f"{path} {name}", child)


def extras():
    project = tomllib.loads((Path(bioauth.__file__).parents[1] / "pyproject.toml").read_text())
    yield from (f"extra {name}" for name in project["project"]["optional-dependencies"])


def routes(server, openapi):
    """The routes in a server's OpenAPI document, with their parameters and their JSON fields."""
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            route = f"{server} {method.upper()} {path}"
            yield f"route {route}"
            for parameter in operation.get("parameters", ()):
                yield f"parameter {route} {parameter['name']}"
            for name, required in _fields(openapi, _json_schema(operation.get("requestBody", {}))):
                yield f"takes {route} {name}"
                if "." not in name:
                    yield f"{'required' if required else 'optional'} {route} {name}"
            for name, _ in _fields(openapi, _json_schema(operation["responses"].get("200", {}))):
                yield f"gives {route} {name}"


def _json_schema(body):
    return body.get("content", {}).get("application/json", {}).get("schema", {})


def _fields(openapi, schema, prefix=""):
    if "$ref" in schema:
        schema = openapi["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for part in [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]:
        yield from _fields(openapi, part, prefix)
    for name, field in schema.get("properties", {}).items():
        yield prefix + name, name in schema.get("required", ())
        yield from _fields(openapi, field, f"{prefix}{name}.")


def metrics(server, exposition):
    names = re.findall(r"^# TYPE (bioauth_\w+)", exposition, re.MULTILINE)
    yield from (f"metric {server} {name}" for name in names if not name.endswith("_created"))


def in_process():
    return {*library(), *commands(), *extras()}


def over_http(server, url):
    with httpx.Client(base_url=url, trust_env=False) as client:
        openapi, exposition = client.get("/openapi.json").json(), client.get("/metrics").text
    return {*routes(server, openapi), *metrics(server, exposition)}


def breaks(released, current):
    """What has gone, and what a program written against the release would now have to pass."""
    gone = {line for line in released - current if not line.startswith("required ")}
    owners = {line.split(" ", 1)[1] for line in released}
    demanded = {
        line
        for line in current - released
        if line.startswith("required ")
        and re.fullmatch(r"required (.+?)(\(\w+\)| \S+)", line)[1] in owners
    }
    return sorted(gone | demanded)
