"""The entry point of learning: it chooses the learner by the template and the data."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from fomaxent.core.csv_table import normalize_name
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import InputError
from fomaxent.core.files import PathLike, get_extension, read_text
from fomaxent.language import CheckedBase, parse_statements, syntax, traversal, unparse_node
from fomaxent.learning.columns import is_attribute
from fomaxent.learning.request import LearnOptions, LearnRequest
from fomaxent.learning.results import Learned
from fomaxent.learning.tables import learn_from_table
from fomaxent.learning.template import find_placeholders
from fomaxent.learning.template_signature import check_with_dummy_sizes


def learn(template: PathLike | None = None, data: Any = None, **options: Unpack[LearnOptions]) -> Learned:
    """Learn a base from `data`; the result's `text` is that base.

    Parameters:
        template: A `.kb` file with `?` for some numbers, an `.mln` file of formulas, or None to learn the structure.
        data: A table (a path or a data frame), or one or more worlds (`.db` files, edge lists or directories of them).
        options: See `LearnOptions`.
    """
    return learn_text(None if template is None else read_text(template), data, file=str(template), **options)


def learn_statements(statements: Sequence[syntax.Statement], data: Any, **options: Unpack[LearnOptions]) -> Learned:
    """Call `learn_text` on parsed `statements`. Table paths stay relative to their source file."""
    directory = next((Path(each.position.file).parent for each in statements if each.position), Path())
    return learn_text("\n".join(map(unparse_node, statements)), data, file=str(directory / "<template>"), **options)


def learn_text(
    template: str | None, data: Any, *, file: str = "<template>", **options: Unpack[LearnOptions]
) -> Learned:
    """Learn as `learn` does, from the text of a `template` that was read from `file`."""
    if unknown := options.keys() - LearnOptions.__optional_keys__:
        raise TypeError(f"learn() got an unexpected keyword argument {min(unknown)!r}")
    request, confidence, folds = LearnRequest(template, file, options), options.get("confidence"), options.get("folds")
    if data is None or (isinstance(data, list | tuple) and not data):
        raise InputError("there is no data to learn from", fix="with no template, call learn(data=...)")
    if confidence is not None and not 0 < confidence < 1:
        raise InputError(f"the confidence must lie between 0 and 1, not {confidence:g}", fix="write 0.95 for 95%")
    if folds is not None and (folds < 2 or not request.targets):
        raise InputError("cross-validation needs at least 2 folds and a target", fix="add --folds 5 --target NAME")
    with limit_time(request.pool_options.timeout):
        if template is None:
            if _is_world_data(data, None):
                raise InputError("relational data needs a template", fix="give a .kb or .mln file first")
            return learn_from_table(request, data, request.targets)
        base = None
        if get_extension(file) != ".mln":
            request.reject_options(["dialect"], "to a .kb file")
            statements = parse_statements(template, file)
            if not any(map(find_placeholders, statements)):
                raise InputError(f"{file} leaves no statistic open", fix="add a line such as P(flies(x) | bird(x)) = ?")
            base = check_with_dummy_sizes(statements)
            if not _is_world_data(data, base):
                return learn_from_table(request, data, base.signature.symbols)
        from fomaxent.learning.relations import learn_from_worlds

        request.reject_options(["confidence", "smooth", "complete_rows", "count", "encoding"], "to relational data")
        return learn_from_worlds(request, template, base, data if isinstance(data, list | tuple) else [data])


def _is_world_data(data: Any, base: CheckedBase | None) -> bool:
    """Whether `data` holds facts, not a case in each row. A lone edge list is named after a relation to learn."""
    if not isinstance(data, str | os.PathLike):
        return isinstance(data, list | tuple)
    relations = set()
    if base is not None:
        nodes = (node for each in base.statements if find_placeholders(each) for node in traversal.walk_tree(each))
        symbols = filter(None, (base.signature.symbols.get(x.text) for x in nodes if isinstance(x, syntax.Name)))
        relations = {normalize_name(x.name) for x in symbols if not is_attribute(x, base.signature)}
    name = normalize_name(Path(data).name.partition(".")[0])
    return os.path.isdir(data) or get_extension(data) == ".db" or name in relations
