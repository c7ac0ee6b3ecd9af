"""The class dictionaries that come with the field's datasets."""

from pathlib import Path

from sgg_d2.errors import InputError
from sgg_d2.formats.documents import read_json
from sgg_d2.labels import Vocabulary


def read_dictionary(path: Path) -> Vocabulary:
    """Read a file like VG-SGG-dicts.json, whose names are numbered from 1."""
    content = read_json(path)
    try:
        lists = []
        for key in ("label_to_idx", "predicate_to_idx"):
            names = {int(index): name for name, index in content[key].items() if int(index) > 0}
            lists.append([names[index] for index in range(1, len(names) + 1)])
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path}: not a dictionary like VG-SGG-dicts.json, with 'label_to_idx' and "
            f"'predicate_to_idx' numbered from 1 ({error!r})."
        ) from None
    return Vocabulary.of(*lists)
