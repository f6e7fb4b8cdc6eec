"""The public plan, which can write its files and be read back."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from placer.errors import InputError
from placer.importers.files.text import PathLike, name_of, read_json_text
from placer.spec.plan import PlanData
from placer.spec.units import MIB
from placer.trainers import violations

MAX_PLAN_BYTES = 64 * MIB

PlanSource = PlanData | PathLike | Mapping[str, Any]


class Plan(PlanData):
    """A layout on a node order, with its estimate and the inputs that it was made from."""

    def write(self, directory: PathLike) -> list[Path]:
        """Write plan.json, the launch files and the report. No other file there is touched."""
        from placer.emit.folder import render, write_texts
        from placer.report.html.page import report_html

        return write_texts(render(self) | {"report.html": report_html(self)}, Path(directory))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a plan.json, or the one in a plan's folder."""
        if Path(name_of(path)).is_dir():
            path = Path(path) / "plan.json"
        try:
            data = json.loads(read_json_text(path, MAX_PLAN_BYTES))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}:{error.lineno}: is not JSON ({error.msg}); give the plan.json that "
                "`placer solve --out` wrote"
            ) from None
        except (RecursionError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{path}: is nested or long beyond any plan; give a plan.json"
            ) from None
        return cls._checked(data, path)

    @classmethod
    def _checked(cls, data: object, path: PathLike) -> Self:
        if not isinstance(data, Mapping) or "format" not in data:
            raise InputError(f"{path}: has no `format` key, so it is not a plan; give a plan.json")
        if data["format"] != 1:
            raise InputError(f"{path}: format {data['format']!r} is not known here; upgrade placer")
        try:
            plan = cls.model_validate(data)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise InputError(
                f"{path}: {place}: {fault['msg']}; restore it, or solve again"
            ) from None
        if problem := plan._contradiction():
            raise InputError(f"{path}: {problem}. Edit the inputs instead, and solve again")
        return plan

    def _contradiction(self) -> str | None:
        """What an edit by hand has broken."""
        if len(self.hosts) * self.gpus_per_node != self.layout.gpus:
            return (
                f"hosts: {len(self.hosts)} hosts of {self.gpus_per_node} GPUs do not hold the "
                f"layout's {self.layout.gpus} ranks"
            )
        if len(set(self.hosts)) != len(self.hosts) or not set(self.hosts) <= set(
            self.cluster.nodes
        ):
            return "hosts: each must be a node of the plan's cluster, and listed once"
        broken = violations(self.job, self.layout, self.cluster.profile)
        return f"layout: {broken[0][1]}" if broken else None


def as_plan(source: PlanSource) -> PlanData:
    if isinstance(source, PlanData):
        return source
    if isinstance(source, str | os.PathLike):
        return Plan.load(source)
    return Plan._checked(source, "plan")
