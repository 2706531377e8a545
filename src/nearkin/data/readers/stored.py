"""Finding images again from the names that an `embed` folder lists."""

from pathlib import Path

from nearkin.data.columns import TextColumn
from nearkin.data.images.sources import Content, StoredImage
from nearkin.data.readers.shards import is_shard, read_shards


class ListedSource:
    """A name is a file's path from `root`, or an archive's path and then a member's name.

    Only pages need these images, so an archive is indexed when one of its members is asked for.
    """

    def __init__(self, root: Path | None, names: TextColumn) -> None:
        self._root = root
        self._names = names
        self._members: dict[Path, dict[Path, StoredImage]] = {}

    def __len__(self) -> int:
        return len(self._names)

    def open(self, index: int) -> Content:
        if self._root is None:
            raise FileNotFoundError("it came from a data set in memory")
        path = self._root / self._names[index]
        archive = next(filter(is_shard, path.parents), None)
        if archive is None:
            return path.open("rb")
        if archive not in self._members:
            catalog = read_shards([archive])
            images = map(catalog.image, range(len(catalog)))
            self._members[archive] = {archive.parent / image.name: image for image in images}
        return self._members[archive][path].open()

    def size(self, index: int) -> int:
        return 0
