"""Sends problems to one pool of one server."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import git, transfers
from .client import DRY_RUN, Client, Kind, Upload, Work
from .errors import InputError, TuningError
from .handles import DryRun

if TYPE_CHECKING:
    from .problems.draft import Draft


@dataclass
class Submitter:
    client: Client
    pool: str
    wait_for_hosts: bool
    _digests: dict[int, tuple[transfers.Content, str]] = field(default_factory=dict)

    def submit_file(
        self, kind: Kind, file: Path, fields: Mapping[str, object], more: Sequence[Upload] = ()
    ) -> Work:
        content = b"".join(transfers.read(file))
        root, stored = transfers.gather(
            self.client, self._question("problem", file.name), content, file.parent
        )
        provenance = git.provenance(root, [str(file.resolve()), *stored])
        return self._submit(
            kind, file.name, content, stored, {**fields, "provenance": json.dumps(provenance)}, more
        )

    def submit_draft(self, kind: Kind, draft: Draft, fields: Mapping[str, object]) -> Work:
        name, text = draft.keys["name"].replace("/", "_")[:200], draft.text
        for content in draft.files.values():
            if id(content) not in self._digests:  # A large array is hashed once, for all that uses it.
                self._digests[id(content)] = content, transfers.send(self.client, self.pool, content)
        stored = {path: self._digests[id(content)][1] for path, content in draft.files.items()}
        if draft.folder:
            stored = transfers.gather(
                self.client, self._question("problem", name), text, draft.folder, stored
            )[1]
        try:
            return self._submit(kind, name, text, stored, fields)
        except InputError as error:  # The caller has never seen this file, so its lines mean nothing.
            raise type(error)(re.sub(rf"\A{re.escape(name)}, line \d+:", f"{name}:", str(error))) from None

    def submit_folder(
        self, kind: Kind, file: Path, question: Mapping[str, Any], fields: Mapping[str, object]
    ) -> Work:
        """A suite or a layout study, which goes as one archive."""
        content = b"".join(transfers.read(file))
        question = {**question, **self._question(kind.route, file.name)}
        root, stored = transfers.gather(self.client, question, content, file.parent)
        with zipfile.ZipFile(archive := io.BytesIO(), "w", strict_timestamps=False) as packed:
            for path in {*stored, file.name}:
                packed.write(root / path, path)
        return self.client.submit(
            kind, {**fields, "pool": self.pool}, [("files", "files.zip", archive.getvalue())]
        )

    def dry_run(
        self, draft: Draft, mode: str, fields: Mapping[str, object], progress: bool
    ) -> dict[str, Any]:
        """What the baseline does: its arrays' `roles`, what it `returned`, and as bytes its `outputs`."""
        run = DryRun(self.submit_draft(DRY_RUN, draft, {**fields, "mode": mode}))
        try:
            report = run.report(progress)
        except TuningError:
            # Only the first launch has to work. The others are on altered arrays.
            if mode == "roles" and run.document["outcome"] in ("crashed", "timeout"):
                return self.dry_run(draft, "writes", fields, progress)
            raise
        with import_module("numpy").load(io.BytesIO(report)) as entries:
            outputs = {name.removeprefix("array_"): entries[name] for name in entries if name != "report"}
            return {
                **json.loads(str(entries["report"])),
                "outputs": outputs,
                "device": run.document["device"],
            }

    def _question(self, kind: str, name: str) -> dict[str, str]:
        return {"kind": kind, "pool": self.pool, "name": name}

    def _submit(
        self,
        kind: Kind,
        name: str,
        text: bytes,
        stored: Mapping[str, str],
        fields: Mapping[str, object],
        more: Sequence[Upload] = (),
    ) -> Work:
        place = {"pool": self.pool, "wait_for_hosts": self.wait_for_hosts, "stored": json.dumps(stored)}
        return self.client.submit(kind, {**fields, **place}, [("problem", name, text), *more])
