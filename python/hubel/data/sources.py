"""Finding a public data set's files in a folder, or downloading them."""

import gzip
import os
import tarfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Source:
    """Where a data set is published: an address, and each file's checksum."""

    name: str
    address: str
    checksums: Mapping[str, str]

    def folder(self, root: Folder) -> Path:
        """`root`, or else this set's folder in HUBEL_DATA or in the user's cache."""
        if root is not None:
            return Path(root).expanduser()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hubel"
        return Path(os.environ.get("HUBEL_DATA") or cache) / self.name

    def fetch(self, folder: Path, file: str, download: bool) -> Path:
        """The published file in `folder`, downloaded and checked if it is not there."""
        path = folder / file
        if path.is_file():
            return path
        them = "it" if len(self.checksums) == 1 else "them"
        advice = f"Get {', '.join(self.checksums)} from {self.address} and put {them} in {folder}"
        if not download:
            raise FileNotFoundError(f"{self.name} is not in {folder}. {advice}")
        import pooch

        try:
            pooch.retrieve(self.address + file, self.checksums[file], file, folder)
        except ValueError as error:
            raise OSError(f"the download of {file} has the wrong checksum, and was thrown away. {advice}") from error
        except OSError as error:
            raise OSError(f"cannot download {self.name} ({type(error).__name__}). {advice}") from error
        return path


def find_file(folder: Path, subfolders: Sequence[str], names: Sequence[str]) -> Path | None:
    """The first of `names` that is in `folder` or in one of its `subfolders`."""
    paths = (folder / subfolder / name for subfolder in ("", *subfolders) for name in names)
    return next((path for path in paths if path.is_file()), None)


def read_unzipped(path: Path) -> bytes:
    contents = path.read_bytes()
    try:
        # Browsers unpack such a download and keep its name, so the contents decide.
        return gzip.decompress(contents) if contents.startswith(b"\x1f\x8b") else contents
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it and try again") from error


def read_members(archive: Path, names: Sequence[str], name_of: Callable[[str], str]) -> dict[str, bytes]:
    """The files of a tar archive whose paths `name_of` turns into one of `names`. Nothing is unpacked to disk."""
    wanted, files = set(names), {}
    try:
        with tarfile.open(archive) as members:
            for member in members:
                if name_of(member.name) in wanted and member.isfile() and (file := members.extractfile(member)):
                    files[name_of(member.name)] = file.read()
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{archive} is damaged ({error}); delete it and try again") from error
    if missing := [name for name in names if name not in files]:
        raise ValueError(f"{archive} lacks {missing[0]}; delete it and try again")
    return files
