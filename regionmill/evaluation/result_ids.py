"""Find the labelled image that each image of a results file is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from regionmill.errors import RegionmillError
from regionmill.storage import coco, files
from regionmill.storage.results import ImageReference, NamedImage, Results
from regionmill.storage.truth import Truth, match


class ResultIds:
    """Finds results' images in the truth: by an export's index, by name, or by COCO's ids."""

    def __init__(self, results: Results, truth: Truth) -> None:
        self.results, self.truth = results, truth
        self._ids = {image_id: index for index, image_id in enumerate(truth.ids or [])}
        self._plain_ids = {coco.plain_id(image_id): index for image_id, index in self._ids.items()}

    def position(self, image: ImageReference) -> int | None:
        """Return the image's position in the truth, or None if it has no labels.

        Raises
        ------
        RegionmillError
            If that would be a guess.
        """
        if isinstance(image, int) and self._ids:
            return self._plain_ids.get(image)
        if image in self._ids:
            return self._ids[image]
        is_name = not (isinstance(image, int) or self._is_id(image))
        if is_name and self.results.indexed is None and _name(image) in self._exact_names:
            return self._exact_names[_name(image)]
        return self._positions.get(image)

    def _is_id(self, image: ImageReference) -> bool:
        return isinstance(image, str) and coco.plain_id(image) in self._plain_ids

    @cached_property
    def _exact_names(self) -> dict[str, int]:
        """The truth's names, which need no matching: no image fits one better than its namesake."""
        counts = Counter(self.truth.names)
        return {name: index for index, name in enumerate(self.truth.names) if counts[name] == 1}

    @cached_property
    def _positions(self) -> dict[ImageReference, int]:
        """All the images, matched at once. Without an index, that takes a pass over the files."""
        if self.results.indexed is not None:
            return self._by_name([*self.results.indexed, *map(NamedImage, self.results.failed)])
        images = sorted(self.results.images(), key=str)
        numbers = [image for image in images if isinstance(image, int)]
        names = [image for image in images if not isinstance(image, int)]
        if self._ids:
            return self._by_name_or_id(names)
        return self._by_name(names) | self._by_spelling(numbers)

    def _by_name(self, images: Collection[ImageReference]) -> dict[ImageReference, int]:
        if not images:
            return {}
        indices = match(self.truth, list(map(_name, images))).indices.tolist()
        return {image: index for image, index in zip(images, indices, strict=True) if index >= 0}

    def _by_name_or_id(self, images: Collection[ImageReference]) -> dict[ImageReference, int]:
        """Match against COCO truth, where the text "7" may mean the id 7 or the image 7.jpg."""
        ids = filter(self._is_id, images)
        by_id = {image: self._plain_ids[coco.plain_id(image)] for image in ids}
        if not by_id:
            return self._by_name(images)
        by_name = {}
        with suppress(RegionmillError):  # they are no names, then
            by_name = self._by_name(images)
        for image, index in by_id.items():
            if by_name.get(image, index) != index:
                both = f"the id of {self.truth.names[index]} or {self.truth.names[by_name[image]]}"
                cause = f"the image_id {image!r} could be {both}"
                raise files.refusal(self.results.url, f"{cause}; give the truth's ids or names")
        return by_name | by_id

    def _by_spelling(self, numbers: list[int]) -> dict[ImageReference, int]:
        """Match numbers with the names that spell them, as VOC's 2007_000033 does 2007000033."""
        spelled: dict[int, list[int]] = {}
        for index, name in enumerate(self.truth.aliases or self.truth.names):
            digits = name.rpartition("/")[2].replace("_", "")
            if digits.isdecimal():
                spelled.setdefault(int(digits), []).append(index)
        found = {number: spelled[number] for number in numbers if number in spelled}
        # Numbers that start this low may be positions in some list of images.
        if 0 in numbers:
            sure = all(found.get(number) == [number] for number in numbers)
        else:
            too_high = min(numbers, default=0) >= max(len(numbers), len(self.truth.names))
            sure = len(found) == len(numbers) or (too_high and len(found) > 0)
        if not sure or any(len(indices) > 1 for indices in found.values()):
            raise files.refusal(
                self.results.url,
                f"its image ids, such as {min(numbers)}, do not say which images they mean: "
                "keep an export's index beside it, use file names as ids, or give COCO truth",
            )
        return {number: indices[0] for number, indices in found.items()}


def _name(image: ImageReference) -> str:
    return image.name if isinstance(image, NamedImage) else str(image)
