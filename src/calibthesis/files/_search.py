"""Finds a table's layouts: as the options name them, or else as its header suggests."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from calibthesis.files._options import Options
from calibthesis.files._unrecognised import unrecognised
from calibthesis.files._wording import listed
from calibthesis.files.layouts import LONG, OF_CLASSES, OF_NUMBERS, WIDE, Layout, Roles
from calibthesis.files.layouts._layout import LABEL, PREDICTION, NoForecastError, Role
from calibthesis.files.layouts.gaussian import Gaussian
from calibthesis.files.layouts.point import Point
from calibthesis.files.layouts.probabilities import rival_probabilities, summing_to_one
from calibthesis.files.layouts.quantiles import BOUND, find_interval, interval_ends, shows_level
from calibthesis.files.tables import Table, normalise_name


def widen(table: Table, options: Options) -> Layout | None:
    """Returns the layout of a long table, which is left with one row for each forecast."""
    if options.point:
        return None
    found = (kind.widen(table, options, lambda: _looks_wide(table, options)) for kind in LONG)
    return next(filter(None, found), None)


def find_layouts(
    table: Table, targets: Sequence[str], options: Options, model: str | None = None
) -> list[Layout]:
    """Returns a layout for each target. ``model`` chooses among those that the header names."""
    names = _candidates(table, targets, options)
    if stated := _stated(options):
        layouts = stated.from_options(table, names, targets, options)
    elif len(targets) == 1:
        layouts = [_only_model(table, names, targets[0], options, model)]
    else:
        layouts = [_of_target(table, names, target, options) for target in targets]
    used = [*targets, *(name for layout in layouts for name in layout.columns)]
    if len(set(used)) < len(used):
        raise table.error(f"column {max(used, key=used.count)!r} is named for two purposes")
    if len(targets) > 1 and any(layout.classes for layout in layouts):
        raise table.error("probabilities of classes are judged for one --target at a time")
    return layouts


def find_models(table: Table, target: str, options: Options, only_file: bool) -> dict[str, Layout]:
    """Returns each model's layout in a header such as ``old_q0.1, new_q0.1``; "" has no name."""
    names = _candidates(table, [target], options)
    if only_file and (rivals := rival_probabilities(table, options.probabilities, target)):
        return rivals
    if _stated(options):
        return {"": find_layouts(table, [target], options)[0]}
    plain = _recognise(table, _roles(names, target), target, options)
    if plain and not only_file:
        return {"": plain}
    found = ({"": plain} if plain else {}) | _named_models(table, names, target, options, plain)
    if not found:
        return {"": _by_value(table, names, target)}
    for model, roles in _roles_by_model(names).items():
        if model not in {*found, target} and all(re.fullmatch(PREDICTION, r) for r, _ in roles):
            table.notes.append(f"{roles[0].column!r} was not compared, as it has points alone")
    return dict(sorted(found.items(), key=lambda item: min(map(names.index, item[1].columns))))


def other_outputs(table: Table, target: str, models: Collection[str]) -> set[str]:
    """Returns the columns that are named like predictions, such as a mean beside the quantiles."""
    names = [name for name in table.cells if name != target]
    roles = [role for owner in [target, *filter(None, models)] for role in _roles(names, owner)]
    pattern = f"{Gaussian.pattern}|{Point.pattern}|{BOUND}|{LABEL}"
    return {name for role, name in roles if not role or re.fullmatch(pattern, role)}


def note_unjudged(table: Table, judged: Collection[str], options: Options) -> None:
    """Names the other columns that show a level, unless the options chose among them."""
    names = [name for name in _candidates(table, options.target, options) if name not in judged]
    families = [_roles(names, options.target[0]), *_roles_by_model(names).values()]
    found = {name for roles in families for role, name in roles if shows_level(role)}
    if found and not (options.model or _stated(options)):
        table.notes.append(
            f"not judged, though named like quantiles: {listed(sorted(found, key=names.index))}; "
            "to judge such columns, list them all after --quantiles"
        )


def _looks_wide(table: Table, options: Options) -> bool:
    """Whether the options or the header suggest predictions in columns of their own."""
    names, target = _candidates(table, options.target, options), options.target[0]
    families = [_roles(names, target), *_roles_by_model(names).values()]
    return (
        bool(_stated(options))
        or any(re.search(r"(?i)prob|^p_|^\.pred_(?!quantile)", name) for name in names)
        or any(interval_ends(r) or _from_header(OF_NUMBERS, table, r, target) for r in families)
    )


def _candidates(table: Table, targets: Sequence[str], options: Options) -> list[str]:
    skipped = {*map(normalise_name, targets), *map(normalise_name, options.ignore)}
    return [name for name in table.cells if normalise_name(name) not in skipped]


def _stated(options: Options) -> type[Layout] | None:
    """The layout whose columns the options name, if any."""
    stated = [kind for kind in WIDE if any(getattr(options, name) for name in kind.keywords)]
    if len(stated) > (0 if options.coverage else 1):
        flags = ", ".join(_flags(kind, "with") for kind in WIDE if kind.keywords)
        raise ValueError(f"give only one of {flags}, and --coverage")
    return stated[0] if stated else None


def _flags(kind: type[Layout], conjunction: str) -> str:
    return f" {conjunction} ".join(f"--{name}" for name in kind.keywords)


def _only_model(
    table: Table, names: list[str], target: str, options: Options, model: str | None
) -> Layout:
    if not model and (plain := _recognise(table, _roles(names, target), target, options)):
        return plain
    if not (found := _named_models(table, names, target, options)):
        return _by_value(table, names, target)
    chosen = [f for n, f in found.items() if normalise_name(n) == normalise_name(model or n)]
    # Columns such as radius_mean and radius_std are more often features than a model's.
    if len(chosen) == 1 and (model or not isinstance(chosen[0], Gaussian)):
        return chosen[0]
    compare = ", or run calibthesis compare" if len(found) > 1 else ""
    raise table.error(
        f"its header suggests predictions by {listed(list(found))}; name one with --model{compare}"
    )


def _of_target(table: Table, names: list[str], target: str, options: Options) -> Layout:
    if not (layout := _recognise(table, _roles(names, target, alone=False), target, options)):
        raise _not_found(table, names, target, alone=False)
    return layout


def _named_models(
    table: Table, names: list[str], target: str, options: Options, known: Layout | None = None
) -> dict[str, Layout]:
    """Each model's layout. A name can be cut in several places, so the shortest model wins it."""
    found, taken = {}, set(known.columns if known else ())
    for model, roles in sorted(_roles_by_model(names).items(), key=lambda item: len(item[0])):
        free = [role for role in roles if role.column not in taken]
        if layout := _recognise(table, free, target, options):
            found[model] = layout
            taken |= set(layout.columns)
    return dict(sorted(found.items(), key=lambda item: names.index(item[1].columns[0])))


def _recognise(table: Table, roles: Roles, target: str, options: Options) -> Layout | None:
    """The preferred layout that the roles amount to. A note names any other."""
    if options.coverage:
        found = find_interval(roles, options.coverage)
    else:
        found = _from_header(OF_NUMBERS, table, roles, target)
    for kind in OF_CLASSES:
        found = found or _from_header([kind], table, roles, target)
    if found:
        found[0].check_guess(table, target)
    table.notes += [
        f"its {found[0].noun} were judged; to judge its {other.noun}, "
        f"pass {_flags(type(other), 'and')}"
        for other in found[1:]
    ]
    return found[0] if found else None


def _from_header(
    kinds: Sequence[type[Layout]], table: Table, roles: Roles, target: str
) -> list[Layout]:
    return [layout for kind in kinds if (layout := kind.from_header(table, roles, target))]


def _by_value(table: Table, names: list[str], target: str) -> Layout:
    if not (layout := summing_to_one(table, names, target)):
        raise _not_found(table, names, target)
    return layout


def _not_found(table: Table, names: list[str], target: str, alone: bool = True) -> ValueError:
    families = [_roles(names, target, alone), *_roles_by_model(names).values()]
    return NoForecastError(table, unrecognised(table, names, families, target, alone))


def _roles(names: list[str], owner: str, alone: bool = True) -> Roles:
    """Each name without its owner's, which may be left out if the owner is ``alone``."""
    owner, found = normalise_name(owner), []
    for name in names:
        whole = normalise_name(name)
        parts = {p.strip(".:-()[]") for p in (whole.removeprefix(owner), whole.removesuffix(owner))}
        found += [Role(r, name) for r in sorted(parts | {whole} if alone else parts - {whole})]
    return found


def _roles_by_model(names: list[str]) -> dict[str, Roles]:
    """For each prefix or suffix that could name a model, the roles of the columns that have it."""
    families = defaultdict(list)
    for name in names:
        for cut in re.finditer(r"[-_.: ]+", name):
            parts = name[: cut.start()], name[cut.end() :]
            for model, rest in (parts, parts[::-1]):
                role = normalise_name(rest)
                if any(kind.has_role(role) for kind in WIDE) and re.search(r"[^\W\d]", model):
                    families[model].append(Role(role, name))
    return families
