"""Writing a result folder: claim it, stage the parts beside it, commit them in one step.

Nothing in OUT is touched but `lists/`, `manifest.json` and the work folder.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from reco.errors import InputError
from reco.storage import files
from reco.storage.manifest import LISTS, MANIFEST, WORK, Manifest, load_manifest


@dataclass(frozen=True)
class Output:
    uri: str

    @property
    def work(self) -> str:
        return files.join(self.uri, WORK)

    @property
    def staged(self) -> str:
        return files.join(self.work, LISTS)

    def existing(self) -> Manifest | None:
        """The manifest of the result that is here. Refuses a folder that reco did not write."""
        shown, manifest = files.shown(self.uri), None
        if files.exists(files.join(self.uri, MANIFEST)):
            manifest = load_manifest(files.join(self.uri, MANIFEST))
        elif not files.exists(self.work) and files.list_files(self.uri):
            raise InputError(
                f"{shown} holds files that reco did not write, and will not be emptied. "
                "Choose a new or empty folder."
            )
        if strays := _strays(files.join(self.uri, LISTS), manifest):
            raise InputError(
                f"{shown}/{LISTS} holds {strays[0]}, which reco did not write. "
                "Move it, or choose another folder."
            )
        return manifest

    def is_intact(self, manifest: Manifest) -> bool:
        return all(
            files.is_intact(files.Stored(files.join(self.uri, LISTS, p.name), p.size, p.crc32))
            for p in manifest.parts
        )

    def begin(self) -> None:
        """Mark the folder as ours. An object store has no empty folders, so it takes a file."""
        note = b"Unfinished work. Run the same reco command again to resume, or delete this.\n"
        files.write(files.join(self.work, "README.txt"), [note])

    def commit(self, manifest: Manifest) -> None:
        """Once the manifest is in the work folder, `finish_commit` can always complete it."""
        wanted = {part.name for part in manifest.parts}
        replacing = files.exists(files.join(self.uri, MANIFEST))
        for entry in files.list_files(self.staged):
            if files.name_of(entry.uri) not in wanted:
                files.remove(entry.uri)
            elif replacing and files.is_local(self.uri):
                with open(entry.uri, "rb") as part:  # A power cut must not cost both results.
                    os.fsync(part.fileno())
        files.write(files.join(self.work, MANIFEST), [manifest.to_json()], durable=replacing)
        self.finish_commit()

    def finish_commit(self) -> None:
        """Put a decided commit in place. Safe to repeat after a crash at any point."""
        pending, lists = files.join(self.work, MANIFEST), files.join(self.uri, LISTS)
        if not files.exists(pending):
            return
        manifest = files.join(self.uri, MANIFEST)
        files.remove(manifest)
        if files.is_local(self.uri):
            if os.path.exists(self.staged):
                if os.path.exists(lists):
                    files.remove(replaced := files.join(self.work, "replaced"))
                    os.rename(lists, replaced)
                os.rename(self.staged, lists)
            os.rename(pending, manifest)
        else:
            files.remove(lists)
            for part in load_manifest(pending).parts:
                files.copy(files.join(self.staged, part.name), files.join(lists, part.name))
            files.copy(pending, manifest)
            files.remove(pending)


def _strays(lists: str, manifest: Manifest | None) -> list[str]:
    """Files in `lists` that are neither parts nor a file manager's own."""
    parts = {part.name for part in manifest.parts} if manifest else set()
    names = (files.name_of(entry.uri) for entry in files.list_files(lists))
    return [name for name in names if name not in parts and name != ".DS_Store"]


@contextmanager
def claim(uri: str) -> Iterator[Output]:
    """Hold OUT against other local runs. The lock dies with the process, however that ends."""
    if not files.is_local(uri):
        yield Output(uri)
        return
    is_new = not os.path.exists(uri)
    try:
        os.makedirs(uri, exist_ok=True)
        folder = os.open(uri, os.O_RDONLY)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot use {uri} as the result folder: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is writing {uri}. Wait for it, or choose another folder."
            ) from None
        try:
            yield Output(uri)
        finally:
            if is_new:
                with suppress(OSError):  # Goes only if the run left nothing in it.
                    os.rmdir(uri)
    finally:
        os.close(folder)
