"""Fixed memory for the places that get new tensors, as in `self.total = self.total + reward`.

Kernels read and write the home. Python only ever gets a copy, as it may keep that and expect it to stay as it is.
"""

from collections import defaultdict
from collections.abc import Container
from typing import Any, NamedTuple
from weakref import ref

import torch
from torch import Tensor

from robo_rl.compiler.places import Place
from robo_rl.compiler.snapshots import versions
from robo_rl.compiler.tracing import is_tracing
from robo_rl.compiler.values import is_alike, is_same, mapped, tensors_in


class _Loan(NamedTuple):
    place: Place
    tensors: list[Tensor]
    versions: list[int]


class Homes:
    def __init__(self) -> None:
        self.values: dict[Place, Any] = {}
        self._fixed: dict[int, Tensor] = {}  # by id: parts of a value that stay the same, and so are their own homes
        self._loans: dict[Place, _Loan] = {}
        self._kept: list[_Loan] = []  # earlier ones, that traced code still holds
        self._edited: set[Place] = set()  # in place
        self._aliases: dict[Place, set[Place]] = defaultdict(set)  # copies would not see each other's edits

    def add(self, place: Place, old: Any) -> None:
        """`old` is what it held before."""
        new = place.get()
        self._fixed |= {id(b): b for a, b in zip(tensors_in(old), tensors_in(new), strict=True) if is_same(a, b)}
        self.values[place] = mapped(self._copy, new)

    def tensors(self) -> list[Tensor]:
        return tensors_in([*self.values.values()])

    def fits(self, place: Place) -> bool:
        value, home = place.get(), self.values[place]
        if not is_alike(value, home):
            return False
        pairs = zip(tensors_in(home), tensors_in(value), strict=True)
        return all(is_same(old, new) for old, new in pairs if id(old) in self._fixed)

    def lend(self, bare: dict[Place, Any] | None = None) -> None:
        """Gives each place a copy of its home; or the value without tensors that `bare` has for it."""
        bare = bare or {}
        pairs: list[tuple[Tensor, Tensor]] = []

        def blank(home: Tensor) -> Tensor:
            if id(home) in self._fixed:
                return home
            # Stray whole numbers would look too large for a kernel. Zeros cost a launch on a GPU.
            pairs.append((torch.empty_like(home) if home.dtype != torch.int64 else torch.zeros_like(home), home))
            return pairs[-1][0]

        for place, home in self.values.items():
            place.set(mapped(blank, bare.get(place, home)))
        _copy_all(pairs)
        lent = {place: self._own(place) for place in self.values if place not in bare}
        self._loans = {place: _Loan(place, tensors, versions(tensors)) for place, tensors in lent.items()}

    def is_untouched(self, place: Place) -> bool:
        """By torch, since it was lent."""
        loan = self._loans.get(place)
        tensors = self._own(place)
        return bool(loan and is_same(tuple(tensors), tuple(loan.tensors)) and versions(tensors) == loan.versions)

    def bare(self) -> dict[Place, Any]:
        """The places that hold no tensor for now, such as an emptied cache."""
        return {place: place.get() for place in self.values if not self.fits(place) and not tensors_in(place.get())}

    def settle(self, written: Container[torch.UntypedStorage], bare: dict[Place, Any], lazily: bool) -> list[Place]:
        """Copies what the places hold into their homes. Gives those that can't have one.

        `written` has the state's own memory that a step changes. `lazily` skips what torch has not touched.
        """
        loans = [*self._loans.values(), *self._kept]
        self._edited |= {loan.place for loan in loans if versions(loan.tensors) != loan.versions}
        storages = {place: [tensor.untyped_storage() for tensor in self._own(place)] for place in self.values}
        users = defaultdict(list)
        for place, own in storages.items():
            for storage in own:
                users[storage].append(place)
        for places in (places for places in users.values() if len(places) > 1):
            for place in places:
                self._aliases[place].update(places)
        homeless = []
        pairs: list[tuple[Tensor, Tensor]] = []
        for place, home in self.values.items():
            is_live = any(storage in written for storage in storages[place])
            fits = is_alike(place.get(), bare[place]) if place in bare else self.fits(place)
            if is_live or not fits or not self._edited.isdisjoint(self._aliases[place]):
                homeless.append(place)
            elif place not in bare and not (lazily and self.is_untouched(place)):
                pairs += zip(tensors_in(home), tensors_in(place.get()), strict=True)
        _copy_all([(old, new) for old, new in pairs if id(old) not in self._fixed])
        return homeless

    def recall(self) -> None:
        """Takes the settled values out of their places. A tensor that lives on is held by some local variable."""
        held = [
            (place, ref(tensor.untyped_storage()), ref(tensor)) for place in self.values for tensor in self._own(place)
        ]
        self._loans = {}
        for place in self.values:
            place.set(None)
        for place, storage, tensor in held:
            if storage() is not None:
                self._aliases[place].add(place)
            if (alive := tensor()) is not None:
                self._kept.append(_Loan(place, [alive], versions([alive])))

    def in_use(self) -> list[Any]:
        """All that the places hold or were lent."""
        return [*(place.get() for place in self.values), *(x.tensors for x in (*self._loans.values(), *self._kept))]

    def forget_loans(self) -> None:
        self._loans = {}
        self._kept = []

    def _own(self, place: Place) -> list[Tensor]:
        fixed = [each for each in tensors_in(self.values[place]) if id(each) in self._fixed]
        return [tensor for tensor in tensors_in(place.get()) if not any(is_same(tensor, each) for each in fixed)]

    def _copy(self, tensor: Tensor) -> Tensor:
        return tensor if id(tensor) in self._fixed else tensor.clone()


def _copy_all(pairs: list[tuple[Tensor, Tensor]]) -> None:
    """From each second to its first. A GPU can do that in one launch."""
    if is_tracing():
        for target, source in pairs:
            target.copy_(source)
    elif pairs:
        torch._foreach_copy_([target for target, _ in pairs], [source for _, source in pairs])
