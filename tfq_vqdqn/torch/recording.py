"""Records the tensor operations that some Python code makes, and repeats them without that code.

Every number that comes from the inputs gets a position in one long vector. Indexing, reshaping and stacking only
move numbers, so they are followed on tensors of positions and cost nothing on replay. Elementwise operations of one
kind are joined, so that a loop over qubits becomes a single call. Any operation that is not listed here ends the
recording, and the code then runs on undisturbed.
"""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_MOVES = set(
    "getitem T mT t broadcast_to chunk clone contiguous expand flatten flip movedim moveaxis narrow permute ravel "
    "repeat reshape roll select split squeeze swapaxes tile transpose unbind unflatten unsqueeze "
    "cat concat concatenate hstack stack vstack".split()
)
_CASTS = set("as_tensor cpu double float int long to type type_as".split())
_ELEMENTWISE = set(
    "abs acos add arccos arcsin arctan arctan2 asin atan atan2 ceil clamp clip cos cosh detach div divide eq exp floor "
    "floordiv fmod ge gt le log log1p lt maximum minimum mod mul multiply ne neg negative pow radd rdiv relu remainder "
    "rmul round rpow rsub rtruediv sigmoid sign sin sinh softplus sqrt square sub subtract tan tanh "
    "truediv where".split()
)
_OTHERS = set(
    "all amax amin any cumsum dot einsum linalg_norm linalg_vector_norm linear matmul max mean min mm mv norm "
    "normalize outer pad prod rmatmul softmax sum view".split()
)
_FACTORIES = set("arange eye full linspace ones tensor zeros ones_like zeros_like".split())
# A snapshot's key fixes the answers to these.
_PROPERTIES = set(
    "device dim dtype is_complex is_conj is_cuda is_floating_point is_sparse len ndim ndimension numel requires_grad "
    "result_type shape size".split()
)
_READS = set("array bool index item numpy tolist".split())
RECORDABLE = _MOVES | _CASTS | _ELEMENTWISE | _OTHERS | _FACTORIES | _PROPERTIES

_LIBRARIES = {"pennylane", "autoray", "autograd", "numpy", "scipy", "cachetools", "torch", "tfq_vqdqn"}


class _Unrecordable(Exception):
    pass


class _Operand(NamedTuple):
    """A tensor, as the positions of its numbers."""

    positions: torch.Tensor
    dtype: torch.dtype
    device: torch.device

    def read(self, numbers: torch.Tensor) -> torch.Tensor:
        return numbers.take(self.positions).to(self.device, self.dtype)


class _Call(NamedTuple):
    """A function with its arguments, in which operands stand for tensors."""

    function: Callable[..., torch.Tensor]
    args: Any
    kwargs: dict[str, Any]

    def map(self, change: Callable[[Any], Any], kind: type = _Operand) -> "_Call":
        return _Call(self.function, _map(change, self.args, kind), _map(change, self.kwargs, kind))

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


@dataclass
class _Node:
    """The origin of `size` numbers from position `start` on: an input, a constant or a call."""

    start: int
    size: int
    requires_grad: bool
    input_number: int | None = None
    constant: torch.Tensor | None = None
    call: _Call | None = None
    elementwise: bool = False
    detached: bool = False


@dataclass
class Replay:
    """A recorded computation. Its vector holds the constants, the inputs, and then the results of each stage."""

    constants: torch.Tensor
    inputs: list[tuple[int, bool]]  # each input's number, and whether to detach it
    stages: list[list[tuple[_Call, bool]]]  # likewise each call
    conditions: torch.Tensor
    outcomes: list[bool]
    outputs: list[_Operand]

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor] | None:
        """The outputs for these inputs; None if they would take the recorded code down another branch."""
        numbers = _extended(self.constants, [(inputs[number], detached) for number, detached in self.inputs])
        for stage in self.stages:
            read = partial(_Operand.read, numbers=numbers)
            numbers = _extended(numbers, [(call.map(read).run(), detached) for call, detached in stage])
        if self.outcomes and numbers.take(self.conditions).bool().tolist() != self.outcomes:
            return None
        return [output.read(numbers) for output in self.outputs]


class Recorder(TorchFunctionMode):
    """Follows what one call does with `inputs`.

    Args:
        inputs: The tensors whose values may differ on replay.
        code: The Python functions that may run, besides those of the libraries.
        explain_read: Takes a tensor that is being turned into an array. If the reader only checks it, returns that
            check as a boolean tensor; otherwise None.

    Attributes:
        failure: Why there is no recording, if so.
    """

    def __init__(
        self,
        inputs: Sequence[torch.Tensor],
        code: Collection[CodeType],
        explain_read: Callable[[torch.Tensor], torch.Tensor | None],
    ) -> None:
        super().__init__()
        self.failure: str | None = None
        self._code, self._explain_read = code, explain_read
        self._grad_enabled = torch.is_grad_enabled()
        self._nodes: list[_Node] = []
        self._conditions: list[tuple[torch.Tensor, bool]] = []
        # By id, each tensor and its positions, which are None for a constant. Holding the tensor keeps its id its own.
        self._known: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}
        for number, tensor in enumerate(inputs):
            self._known[id(tensor)] = tensor, self._add_node(tensor, input_number=number)
            if tensor.is_complex() or tensor.layout != torch.strided:
                self.failure = "it takes a complex or sparse tensor"

    def run[T](self, function: Callable[[], T]) -> T:
        profiler, collecting = sys.getprofile(), gc.isenabled()
        gc.disable()  # its callbacks and finalizers would look like calls that the function makes
        sys.setprofile(self._check_python_call)
        try:
            with self:
                return function()
        finally:
            sys.setprofile(profiler)
            if collecting:
                gc.enable()

    def _check_python_call(self, frame: FrameType, event: str, argument: Any) -> None:
        """Code that no snapshot has seen, such as an object's `__call__` or a hook, may read anything."""
        if event != "call" or self.failure or frame.f_code in self._code:
            return
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if module.startswith("torch.nn.modules"):
            allowed = frame.f_code.co_name == "__getattr__"
        elif package in sys.stdlib_module_names:
            allowed = module == "abc" or frame.f_back is None or frame.f_back.f_code not in self._code
        else:
            allowed = package in _LIBRARIES or package.startswith("namedtuple_")
        if not allowed:
            self.failure = f"it calls {module}.{frame.f_code.co_qualname}"

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = _Call(function, args, kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name.startswith("__"):
            name = name.strip("_")
        if self.failure or name in _PROPERTIES:
            return call.run()
        if name not in RECORDABLE | _READS or call.kwargs.keys() & {"out", "requires_grad"}:
            self.failure = f"it uses the tensor operation {name}"
        result = call.run()
        try:
            if not self.failure:
                self._record(name, call, result)
        except _Unrecordable as error:
            self.failure = str(error)
        return result

    def _record(self, name: str, call: _Call, result: Any) -> None:
        tensors, results = _leaves((call.args, call.kwargs), torch.Tensor), _leaves(result, torch.Tensor)
        if torch.is_grad_enabled() != self._grad_enabled or call.kwargs.get("inplace"):
            raise _Unrecordable(f"it switches gradients, or uses {name} in place")
        variables = [tensor for tensor in tensors if self._positions(tensor) is not None]
        if not variables or name.endswith("_like"):
            for tensor in results:
                self._known.setdefault(id(tensor), (tensor, None))
        elif not results:
            self._record_read(name, variables[0], result)
        elif any(tensor.is_complex() for tensor in [*tensors, *results]):
            raise _Unrecordable("it computes with complex tensors")
        elif any(result is tensor for tensor in tensors):
            pass  # an operation that had nothing to do
        elif name in _MOVES:
            self._record_move(name, call, variables, results)
        elif result is not results[0] or name in _FACTORIES or _leaves(call.args, np.ndarray):
            raise _Unrecordable(f"it uses this form of {name}")
        elif name in _CASTS and isinstance(call.args[0], torch.Tensor):
            self._record_cast(call.args[0], result)
        else:
            self._record_computation(name, call, tensors, result)

    def _record_read(self, name: str, tensor: torch.Tensor, result: Any) -> None:
        if name == "bool":
            self._conditions.append((self._operand(tensor).positions.reshape(1), result))
            return
        with self:
            check = self._explain_read(tensor) if name == "numpy" else None
            if check is None:
                raise _Unrecordable("it turns a tensor into Python or NumPy numbers")
            bool(check)  # which records the condition

    def _record_move(self, name: str, call: _Call, variables: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        data = _leaves(call.args[:1], torch.Tensor)
        others = _leaves((call.args[1:], call.kwargs), torch.Tensor)
        if any(tensor is variable for tensor in others for variable in variables):
            raise _Unrecordable(f"it gives {name} a tensor as an index or a size")
        if any(tensor.dtype != results[0].dtype for tensor in data) and results[0].dtype != torch.float64:
            raise _Unrecordable(f"it gives {name} tensors of several types")
        first = _map(lambda tensor: self._operand(tensor).positions, call.args[0], torch.Tensor)
        rest = _Call(call.function, call.args[1:], call.kwargs).map(torch.Tensor.cpu, torch.Tensor)
        moved = call.function(first, *rest.args, **rest.kwargs)
        for tensor, positions in zip(results, _leaves(moved, torch.Tensor), strict=True):
            self._known[id(tensor)] = tensor, positions

    def _record_cast(self, source: torch.Tensor, result: torch.Tensor) -> None:
        operand = self._operand(source)
        if result.dtype in (source.dtype, torch.float64):  # the numbers stay as they are
            self._known[id(result)] = result, operand.positions
        else:
            call = _Call(torch.Tensor.to, (operand._replace(positions=operand.positions.ravel()), result.dtype), {})
            self._known[id(result)] = result, self._add_node(result, call=call, elementwise=True)

    def _record_computation(self, name: str, call: _Call, tensors: list[torch.Tensor], result: torch.Tensor) -> None:
        if name not in _ELEMENTWISE and any(not tensor.is_floating_point() for tensor in tensors[1:]):
            raise _Unrecordable(f"it gives {name} a tensor as an axis or a size")
        call = call.map(self._operand, torch.Tensor)
        # Broadcasting the operands would change how PyTorch promotes a mixture of types.
        elementwise = name in _ELEMENTWISE and len({tensor.dtype for tensor in tensors}) == 1
        if elementwise:
            call = call.map(lambda operand: operand._replace(positions=operand.positions.expand(result.shape).ravel()))
        self._known[id(result)] = result, self._add_node(result, call=call, elementwise=elementwise)

    def _positions(self, tensor: torch.Tensor) -> torch.Tensor | None:
        if id(tensor) not in self._known:
            raise _Unrecordable("it uses a tensor of unknown origin")
        return self._known[id(tensor)][1]

    def _operand(self, tensor: torch.Tensor) -> _Operand:
        positions = self._positions(tensor)
        if positions is None:
            positions = self._add_node(tensor, constant=tensor.to("cpu", torch.float64, copy=True).ravel())
        return _Operand(positions, tensor.dtype, tensor.device)

    def _add_node(self, tensor: torch.Tensor, **origin: Any) -> torch.Tensor:
        """Returns the positions of the tensor's numbers."""
        start = self._nodes[-1].start + self._nodes[-1].size if self._nodes else 0
        self._nodes.append(_Node(start, tensor.numel(), tensor.requires_grad, **origin))
        return torch.arange(start, start + tensor.numel(), device="cpu").reshape(tensor.shape)

    def replay_of(self, outputs: Sequence[torch.Tensor]) -> Replay | None:
        """What computes these tensors again; None if the recording failed."""
        try:
            operands = [] if self.failure else [self._operand(tensor) for tensor in outputs]
        except _Unrecordable as error:
            self.failure = str(error)
        return None if self.failure else _compile(self._nodes, self._conditions, operands)


def _compile(nodes: list[_Node], conditions: list[tuple[torch.Tensor, bool]], outputs: list[_Operand]) -> Replay:
    """Drops what the outputs do not need, joins elementwise calls, and numbers the positions afresh."""
    starts = np.array([node.start for node in nodes])

    def origins(operands: Any) -> set[int]:
        positions = [operand.positions.numpy().ravel() for operand in _leaves(operands, _Operand)]
        return set(np.unique(np.searchsorted(starts, np.concatenate(positions), "right") - 1).tolist())

    tested = torch.cat([torch.zeros(0, dtype=torch.int64), *(positions for positions, _ in conditions)])
    needed, parents = origins([*outputs, _Operand(tested, torch.bool, tested.device)]), {}
    for number in reversed(range(len(nodes))):
        call = nodes[number].call
        if number in needed and call:
            parents[number] = origins((call.args, call.kwargs))
            needed |= parents[number]

    # All numbers share one vector, so even those that are only tested or detached would get a gradient of zero.
    # That becomes NaN where a derivative is infinite, as for sqrt(0).
    differentiated = origins(outputs)
    for number in sorted(needed, reverse=True):
        if nodes[number].requires_grad and number in differentiated:
            differentiated |= parents.get(number, set())
        elif nodes[number].requires_grad:
            nodes[number].detached = True

    depths: dict[int, int] = {}
    groups: dict[int, dict[Any, list[_Node]]] = defaultdict(lambda: defaultdict(list))  # by depth, then by kind
    for number in sorted(needed):
        node = nodes[number]
        depths[number] = 1 + max((depths[parent] for parent in parents[number]), default=0) if node.call else 0
        if node.call:
            signature = node.call.map(lambda operand: (operand.dtype, operand.device))
            kind = (node.call.function, repr(signature[1:]), node.detached) if node.elementwise else number
            groups[depths[number]][kind].append(node)

    kept = [nodes[number] for number in sorted(needed)]
    constants = [node for node in kept if node.constant is not None]
    inputs = [node for node in kept if node.input_number is not None]
    stages = [list(groups[depth].values()) for depth in sorted(groups)]
    renumbered, start = torch.zeros(nodes[-1].start + nodes[-1].size, dtype=torch.int64), 0
    for node in [*constants, *inputs, *(node for stage in stages for group in stage for node in group)]:
        renumbered[node.start : node.start + node.size] = torch.arange(start, start + node.size)
        start += node.size

    def renumber(operand: _Operand) -> _Operand:
        return operand._replace(positions=renumbered.take(operand.positions))

    return Replay(
        constants=torch.cat([torch.zeros(0, dtype=torch.float64), *_leaves([n.constant for n in constants])]),
        inputs=[(node.input_number, node.detached) for node in inputs if node.input_number is not None],
        stages=[[(_joined(group).map(renumber), group[0].detached) for group in stage] for stage in stages],
        conditions=renumbered.take(tested),
        outcomes=[outcome for _, outcome in conditions],
        outputs=[renumber(output) for output in outputs],
    )


def _joined(nodes: list[_Node]) -> _Call:
    """Elementwise calls that differ only in their operands, as one."""
    calls = [node.call for node in nodes if node.call]
    if len(calls) == 1:
        return calls[0]
    columns = zip(*(_leaves((call.args, call.kwargs), _Operand) for call in calls), strict=True)
    return calls[0].map(lambda operand: operand._replace(positions=torch.cat([one.positions for one in next(columns)])))


def _extended(numbers: torch.Tensor, additions: list[tuple[torch.Tensor, bool]]) -> torch.Tensor:
    tensors = (tensor.detach() if detached else tensor for tensor, detached in additions)
    return torch.cat([numbers, *(tensor.reshape(-1).cpu() for tensor in tensors)])


def _map(change: Callable[[Any], Any], value: Any, kind: type) -> Any:
    """A copy of nested arguments, with each object of this kind changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, list):
        return [_map(change, item, kind) for item in value]
    if isinstance(value, tuple):
        return tuple(_map(change, item, kind) for item in value)
    if isinstance(value, dict):
        return {key: _map(change, item, kind) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*_map(change, (value.start, value.stop, value.step), kind))
    return value


def _leaves(value: Any, kind: type = torch.Tensor) -> list[Any]:
    """The objects of this kind in nested arguments, in order."""
    found: list[Any] = []
    _map(found.append, value, kind)
    return found
