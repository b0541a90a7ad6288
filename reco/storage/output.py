"""Writing a result folder: claim it, stage its files in the work folder, and commit them.

The commit writes the new manifest in the work folder, as the *pending* manifest. Then it removes
OUT's manifest, moves or copies the staged files into OUT, and puts the new manifest in place.
While OUT has no manifest, readers take the pending one and look for each file in both places. So
at every moment they find the old result or the new one, even where there is no rename.

Nothing in OUT is touched but the manifest, the work folder, and what a manifest names.
"""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from reco.errors import InputError, RunError
from reco.storage import files
from reco.storage.manifest import (
    LISTS,
    MANIFEST,
    WORK,
    DamagedManifest,
    File,
    Manifest,
    load_manifest,
)

_ANY_PART = re.compile(LISTS + r"/part-\d{5,}\.parquet")
_MADE_BY_THE_SYSTEM = {".DS_Store", "lost+found"}


@dataclass(frozen=True)
class Output:
    uri: str

    @property
    def work(self) -> str:
        """The work folder. A file that is to become OUT/PATH is staged at PATH in here."""
        return files.join(self.uri, WORK)

    @property
    def staged(self) -> str:
        """Where the parts are staged."""
        return files.join(self.work, LISTS)

    @property
    def _manifest(self) -> str:
        return files.join(self.uri, MANIFEST)

    @property
    def _pending(self) -> str:
        return files.join(self.work, MANIFEST)

    @property
    def _outgoing(self) -> str:
        """A copy of the old manifest, so that a resumed commit knows which files to remove."""
        return files.join(self.work, "replaced.json")

    def existing(self) -> Manifest | None:
        """The manifest of the result that is here. Refuses a folder that reco did not write."""
        if files.exists(self._manifest):
            try:
                manifest = load_manifest(self._manifest)
            except DamagedManifest:
                self._refuse_strays({LISTS}, set(), any_part=True)
                raise
            self._refuse_strays(_tops(_paths(manifest)), _paths(manifest))
            return manifest
        if not files.exists(self.work) and (foreign := _names_in(self.uri) - {LISTS}):
            raise InputError(
                f"{files.shown(self.uri)} holds files that reco did not write, such as "
                f"{min(foreign)}, and will not be emptied. Choose a new or empty folder."
            )
        self._refuse_strays({LISTS}, set())
        return None

    def is_intact(self, manifest: Manifest) -> bool:
        return all(_holds(self.uri, file) for file in manifest.all_files)

    def begin(self) -> None:
        """Mark the folder as ours. An object store has no empty folders, so it takes a file."""
        if not files.exists(note := files.join(self.work, "README.txt")):
            files.write(note, [b"Unfinished work. Run the same reco command again to finish it.\n"])

    def commit(self, manifest: Manifest) -> None:
        """Make the staged files that `manifest` names the result in OUT."""
        paths = _paths(manifest)
        try:
            old = self.existing()
            ours = _paths(old) if old else set()
        except DamagedManifest:
            old, ours = None, paths
        self._refuse_strays(_tops(paths) - {LISTS}, ours)
        self._seal_staged(manifest)
        if old and old.other_files:
            files.write(self._outgoing, [old.to_json()], durable=True)
        files.write(self._pending, [manifest.to_json()], durable=True)
        self._put_in_place(manifest)

    def finish_commit(self) -> None:
        """Complete a commit that was cut short, or withdraw it if its files are damaged."""
        if not files.exists(self._pending):
            return
        paths: set[str] = set()
        with suppress(InputError):
            manifest = load_manifest(self._pending)
            paths = _paths(manifest)
            if all(_holds(self._holder_of(file), file) for file in manifest.all_files):
                self._put_in_place(manifest)
                return
        tops = self._replaceable(paths)
        if not files.exists(self._manifest):
            for top in tops:
                self._discard(top)
        files.remove(self._pending)

    def _seal_staged(self, manifest: Manifest) -> None:
        """Check the staged files' sizes, remove those of earlier attempts, and flush the rest."""
        tops = [files.join(self.work, top) for top in _tops(_paths(manifest))]
        sizes = {entry.uri: entry.size for top in tops for entry in files.list_files(top)}
        unflushed = {self.uri}
        for file in manifest.all_files:
            uri = files.join(self.work, file.path)
            if sizes.pop(uri, None) != file.size:
                raise RunError(
                    f"{files.shown(uri)} was changed or removed during the run. "
                    "Run the same command again to rebuild it."
                )
            while uri not in unflushed:
                unflushed.add(uri)
                uri = files.parent(uri)
        files.concurrently(files.remove, sizes)
        files.concurrently(files.flush, unflushed)

    def _put_in_place(self, manifest: Manifest) -> None:
        """Safe to repeat after a crash at any point. OUT's manifest never describes other files."""
        paths = _paths(manifest)
        tops = self._replaceable(paths)
        files.remove(self._manifest)
        files.flush(self.uri)
        if files.is_local(self.uri):
            for top in tops:
                if top not in set(map(_top, paths)):
                    self._discard(top)
                elif os.path.exists(staged := files.join(self.work, top)):
                    self._discard(top)
                    os.rename(staged, files.join(self.uri, top))
            files.flush(self.uri)
            os.rename(self._pending, self._manifest)
            files.flush(self.uri)
        else:
            for top in tops:
                self._discard(top)
            files.concurrently(self._copy_in, sorted(paths))
            self._copy_in(MANIFEST)
            files.remove(self._pending)

    def _copy_in(self, path: str) -> None:
        files.copy(files.join(self.work, path), files.join(self.uri, path))

    def _holder_of(self, file: File) -> str:
        """The folder that has a file of the pending manifest: OUT, once a rename has moved it."""
        moved = files.is_local(self.uri) and not files.exists(
            files.join(self.work, _top(file.path))
        )
        return self.uri if moved else self.work

    def _replaceable(self, paths: set[str]) -> list[str]:
        """The names in OUT that a commit of these files replaces. Refuses others' files in them."""
        with suppress(FileNotFoundError, InputError):
            paths = paths | _paths(load_manifest(self._outgoing))
        self._refuse_strays(_tops(paths), paths, any_part=True)
        return sorted(_tops(paths))

    def _discard(self, top: str) -> None:
        """On a local disk a folder goes in one step, to be deleted with the work folder."""
        uri = files.join(self.uri, top)
        if not files.is_local(uri):
            files.remove(uri)
        elif os.path.lexists(uri):
            files.remove(replaced := files.join(self.work, f"replaced-{top}"))
            os.rename(uri, replaced)

    def _refuse_strays(self, tops: set[str], ours: set[str], any_part: bool = False) -> None:
        """Refuse a file at or below these names of OUT, unless its path is among `ours`.

        `any_part` also allows whatever is named like a part, for when no manifest can tell.
        """
        for top in sorted(tops):
            for entry in files.list_files(files.join(self.uri, top)):
                path = files.relative(entry.uri, self.uri)
                known = path in ours or (any_part and _ANY_PART.fullmatch(path))
                if not known and _MADE_BY_THE_SYSTEM.isdisjoint(path.split("/")):
                    raise InputError(
                        f"{files.shown(self.uri)} holds {path}, which is no part of a reco result "
                        "and will not be deleted. Move it, or choose another folder."
                    )


def _paths(manifest: Manifest) -> set[str]:
    return {file.path for file in manifest.all_files}


def _top(path: str) -> str:
    return path.partition("/")[0]


def _tops(paths: Iterable[str]) -> set[str]:
    """The names directly in OUT that hold these files. `lists/` is always reco's."""
    return {LISTS, *map(_top, paths)}


def _holds(folder: str, file: File) -> bool:
    return files.is_intact(files.Stored(files.join(folder, file.path), file.size, file.crc32))


def _names_in(folder: str) -> set[str]:
    """The names directly in `folder`. A local one may be huge, so it is not walked."""
    if not files.is_local(folder):
        names = [_top(files.relative(entry.uri, folder)) for entry in files.list_files(folder)]
    elif os.path.isfile(folder):
        raise InputError(f"{folder} is a file, and must be a folder. Move it.")
    else:
        names = os.listdir(folder) if os.path.exists(folder) else []
    return set(names) - _MADE_BY_THE_SYSTEM


@contextmanager
def claim(uri: str) -> Iterator[Output]:
    """Hold OUT against other local runs. The lock dies with the process, however that ends."""
    if not files.is_local(uri):
        yield Output(uri)
        return
    is_new = not os.path.exists(uri)
    try:
        files.make_folder(uri)
        folder = os.open(uri, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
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
