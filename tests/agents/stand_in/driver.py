"""The CUDA driver API, by the rules in cuda.h. A call that is missing here is missing for the bindings."""

import ctypes
import os
from ctypes import c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint
from ctypes import c_uint64 as pointer

from cuda.bindings.driver import CUdevice_attribute, CUfunction_attribute

from . import gpu
from .cubin import Cubin
from .gpu import (
    ATTRIBUTES,
    Context,
    Event,
    Function,
    Gate,
    Graph,
    GraphExec,
    Mark,
    Module,
    Stream,
    clock,
    demand,
    fail,
    register,
)
from .state import Refusal, c_function, cards_with_contexts, put, record, setting

_functions = {}
_visible = None
_primary = {}
_current = None
_variables = []


def address(name, version):
    function, since = _functions.get(name, (None, 0))
    if function is None or max(version, since) > _DRIVER_VERSION:
        return 0
    if name == "cuDeviceGetUuid" and version < 11_040:
        function = _functions["board_uuid"][0]
    return ctypes.cast(function, ctypes.c_void_p).value


def api(*types, needs="context", since=0):
    """An argument whose type is one of the stand-in's classes is a handle to one, in the current context."""

    def define(function):
        def checked(*arguments):
            if needs != "nothing":
                demand(_visible is not None, "NOT_INITIALIZED", f"{function.__name__} before cuInit")
            if needs == "context":
                demand(_current, "INVALID_CONTEXT", f"{function.__name__} with no current context")
                if _current.error:
                    raise Refusal(_current.error)
            function(*map(_resolve, types, arguments))

        plain = [pointer if kind.__module__ == gpu.__name__ else kind for kind in types]
        _functions[function.__name__] = c_function(checked, *plain), since
        return function

    return define


def _resolve(kind, value):
    if kind.__module__ != gpu.__name__:
        return value
    found = _current.streams[0] if kind is Stream and not value else gpu.objects.get(value)
    kinds = (kind, Gate) if kind in (Module, Function) else (kind,)
    demand(type(found) in kinds, "INVALID_HANDLE", f"not a live {kind.__name__}")
    demand(
        kind is Context or found.context is _current, "INVALID_HANDLE", f"another context's {kind.__name__}"
    )
    return found


def _forget(thing):
    del gpu.objects[next(handle for handle, each in gpu.objects.items() if each is thing)]


def _card(device):
    demand(0 <= device < len(_visible), "INVALID_DEVICE", f"device {device}")
    return setting("cards")[_visible[device]]


_DRIVER_VERSION = setting("driver_version")


@api(pointer, needs="nothing")
def cuDriverGetVersion(version):
    put(version, c_int, _DRIVER_VERSION)


@api(c_uint, needs="nothing")
def cuInit(flags):
    global _visible
    demand(flags == 0, "INVALID_VALUE", "flags for cuInit")
    count = len(setting("cards"))
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    if not (visible := [int(index) for index in chosen.split(",") if index]):
        fail("NO_DEVICE")
    _visible = visible


@api(pointer, needs="init")
def cuDeviceGetCount(count):
    put(count, c_int, len(_visible))


@api(pointer, c_int, needs="init")
def cuDeviceGet(device, ordinal):
    _card(ordinal)
    put(device, c_int, ordinal)


@api(pointer, c_int, c_int, needs="init")
def cuDeviceGetName(name, room, device):
    text = _card(device)["name"].encode()[: room - 1] + b"\0"
    ctypes.memmove(name, text, len(text))


@api(pointer, c_int, needs="init")
def cuDeviceGetUuid(uuid, device):
    ctypes.memset(uuid, _card(device)["uuid_byte"], 16)


@api(pointer, c_int, needs="init")
def board_uuid(uuid, device):
    """The first version of cuDeviceGetUuid, which knows nothing of MIG."""
    ctypes.memset(uuid, 0xA0 + _visible[device], 16)


@api(pointer, c_int, needs="init")
def cuDeviceTotalMem(size, device):
    put(size, c_size_t, setting("memory_bytes"))


@api(pointer, c_int, c_int, needs="init")
def cuDeviceGetAttribute(value, attribute, device):
    _card(device)
    put(value, c_int, ATTRIBUTES[CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")])


@api(pointer, c_int, needs="init")
def cuDevicePrimaryCtxRetain(context, device):
    if device not in _primary:
        _primary[device] = register(Context(_visible[device]))
        cards_with_contexts.add(_visible[device])
        record("context", card=_visible[device])
    put(context, pointer, _primary[device])


@api(Context, needs="init")
def cuCtxSetCurrent(context):
    global _current
    _current = context


@api(pointer)
def cuCtxGetCurrent(context):
    put(context, pointer, next(handle for handle in _primary.values() if gpu.objects[handle] is _current))


@api(pointer, pointer)
def cuMemGetInfo(free, total):
    put(free, c_size_t, _current.free_bytes())
    put(total, c_size_t, setting("memory_bytes"))


@api(pointer, c_size_t)
def cuMemAlloc(target, size):
    demand(size, "INVALID_VALUE", "an empty allocation")
    put(target, pointer, _current.allocate(size))
    record("allocate")


@api(pointer)
def cuMemFree(start):
    demand(_current.allocations.pop(start, None), "INVALID_VALUE", "freeing what is no allocation")
    record("free")


@api(pointer, pointer, c_size_t, Stream)
def cuMemcpyHtoDAsync(target, source, size, stream):
    _current.check_range(target, size)
    stream.add(lambda _: ctypes.memmove(target, source, size))


@api(pointer, pointer, c_size_t, Stream)
def cuMemcpyDtoHAsync(target, source, size, stream):
    _current.check_range(source, size)
    stream.add(lambda _: ctypes.memmove(target, source, size))


@api(pointer, pointer, c_size_t, Stream)
def cuMemcpyDtoDAsync(target, source, size, stream):
    _current.check_range(source, size)
    cuMemcpyHtoDAsync(target, source, size, stream)


@api(pointer, c_ubyte, c_size_t, Stream)
def cuMemsetD8Async(target, value, size, stream):
    _current.check_range(target, size)
    stream.add(lambda _: ctypes.memset(target, value, size))
    record("memset", size=size)


@api(pointer, c_uint)
def cuStreamCreate(stream, flags):
    demand(flags in (0, 1), "INVALID_VALUE", "flags for a stream")
    put(stream, pointer, register(Stream(_current, blocking=not flags)))


@api(Stream)
def cuStreamSynchronize(stream):
    stream.finish()


@api()
def cuCtxSynchronize():
    _current.refuse_captures("STREAM_CAPTURE_UNSUPPORTED")
    for stream in _current.streams:
        stream.finish()


@api(pointer, c_uint)
def cuEventCreate(event, flags):
    demand(flags in (0, 1, 2), "INVALID_VALUE", "flags for an event")
    put(event, pointer, register(Event(_current, timed=flags != 2)))


@api(Event, Stream)
def cuEventRecord(event, stream):
    cuEventRecordWithFlags(event, stream, 0)


@api(Event, Stream, c_uint)
def cuEventRecordWithFlags(event, stream, external):
    if stream.captured is None:
        demand(not external, "ILLEGAL_STATE", "an external event outside a capture")
        event.marks = [stream.mark()]
        return
    # In a capture, a plain record is only a dependency and has no time.
    event.marks = []
    if external:
        stream.add(lambda running: setattr(event, "marks", [Mark(running, running.milliseconds)]))


@api(Context, Event, since=12_050)
def cuCtxRecordEvent(context, event):
    if not setting("context_events"):
        fail("NOT_SUPPORTED")
    context.refuse_captures("STREAM_CAPTURE_UNSUPPORTED")
    event.marks = [stream.mark() for stream in context.streams]


@api(Context, Event, since=12_050)
def cuCtxWaitEvent(context, event):
    context.refuse_captures("STREAM_CAPTURE_UNSUPPORTED")
    context.awaited = event.marks
    for stream in context.streams:
        stream.wait_for(event.marks)


@api(Stream, Event, c_uint)
def cuStreamWaitEvent(stream, event, flags):
    demand(flags == 0, "INVALID_VALUE", "flags for a wait")
    stream.wait_for(event.marks)


@api(Event)
def cuEventQuery(event):
    if event.reached() > clock.milliseconds:
        fail("NOT_READY")


@api(Event)
def cuEventSynchronize(event):
    clock.milliseconds = max(clock.milliseconds, event.reached())


@api(pointer, Event, Event)
def cuEventElapsedTime(milliseconds, start, end):
    demand(all(each.timed and each.marks for each in (start, end)), "INVALID_HANDLE", "an event with no time")
    demand(start.has_happened() and end.has_happened(), "NOT_READY", "an event that has not happened")
    put(milliseconds, c_float, end.reached() - start.reached())


@api(Stream, c_int)
def cuStreamBeginCapture(stream, mode):
    demand(stream.captured is None and mode in range(3), "INVALID_VALUE", "a capture inside a capture")
    demand(stream is not _current.streams[0], "STREAM_CAPTURE_UNSUPPORTED", "a capture of the default stream")
    stream.captured, stream.invalidated = [], False
    record("capture")


@api(Stream, pointer)
def cuStreamEndCapture(stream, graph):
    demand(stream.captured is not None, "ILLEGAL_STATE", "the end of no capture")
    nodes, stream.captured = stream.captured, None
    if stream.invalidated:
        fail("STREAM_CAPTURE_INVALIDATED")
    put(graph, pointer, register(Graph(_current, nodes)))


@api(Graph, pointer, pointer)
def cuGraphGetNodes(graph, nodes, count):
    demand(not nodes, "INVALID_VALUE", "more than the number of nodes")
    put(count, c_size_t, len(graph.nodes))


@api(pointer, Graph, pointer)
def cuGraphInstantiateWithFlags(executable, graph, flags):
    demand(flags == 0, "INVALID_VALUE", "flags for a graph")
    put(executable, pointer, register(GraphExec(_current, graph.nodes)))


@api(GraphExec, Stream)
def cuGraphUpload(executable, stream):
    demand(stream.captured is None, "STREAM_CAPTURE_UNSUPPORTED", "an upload during a capture")


@api(GraphExec, Stream)
def cuGraphLaunch(executable, stream):
    for node in executable.nodes:
        stream.add(node)
    record("replay")


@api(Graph)
def cuGraphDestroy(graph):
    _forget(graph)


@api(GraphExec)
def cuGraphExecDestroy(executable):
    _forget(executable)


@api(pointer, pointer)
def cuModuleLoadData(module, image):
    if ctypes.string_at(image, 4) != b"\x7fELF":
        demand(b".entry gate(" in ctypes.string_at(image), "INVALID_PTX", "PTX other than the gate")
        put(module, pointer, register(Gate(_current)))
        return
    cubin = Cubin(image)
    if cubin.architecture != 90:
        fail("NO_BINARY_FOR_GPU")
    put(module, pointer, register(Module(_current, cubin)))
    record("load")


@api(Module)
def cuModuleUnload(module):
    module.loaded = False
    _forget(module)
    record("unload")


@api(pointer, Module, c_char_p)
def cuModuleGetFunction(function, module, name):
    if isinstance(module, Gate):
        put(function, pointer, register(module) if name == b"gate" else fail("NOT_FOUND"))
        return
    entry = module.cubin.entry(name.decode()) or fail("NOT_FOUND")
    module.load_twin(entry.name)
    dynamic = ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK"] - entry.shared_bytes
    put(function, pointer, register(Function(_current, module, entry, dynamic)))


@api(pointer, pointer, Module, c_char_p)
def cuModuleGetGlobal(start, size, module, name):
    length = module.cubin.symbol_sizes.get(name.decode()) or fail("NOT_FOUND")
    kind = ctypes.c_char * length
    _variables.append(kind.in_dll(module.twin, name.decode()) if module.twin else kind())
    _current.variables[ctypes.addressof(_variables[-1])] = length
    put(start, pointer, ctypes.addressof(_variables[-1]))
    put(size, c_size_t, length)


@api(pointer, c_int, Function)
def cuFuncGetAttribute(value, attribute, function):
    values = {
        "MAX_THREADS_PER_BLOCK": function.entry.max_threads,
        "NUM_REGS": function.entry.registers,
        "SHARED_SIZE_BYTES": function.entry.shared_bytes,
    }
    put(value, c_int, values[CUfunction_attribute(attribute).name.removeprefix("CU_FUNC_ATTRIBUTE_")])


@api(Function, c_int, c_int)
def cuFuncSetAttribute(function, attribute, value):
    assert attribute == CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    fits = value + function.entry.shared_bytes <= ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
    demand(fits, "INVALID_VALUE", "more shared memory than the device has")
    function.max_dynamic_bytes = value


@api(Function, c_size_t, pointer, pointer, since=12_040)
def cuFuncGetParamInfo(function, index, offset, size):
    if index >= len(function.entry.parameters):
        fail("INVALID_VALUE")
    for target, value in zip((offset, size), function.entry.parameters[index], strict=True):
        put(target, c_size_t, value)


@api(Function, *[c_uint] * 7, Stream, pointer, pointer)
def cuLaunchKernel(function, *arguments):
    *geometry, stream, parameters, extra = arguments
    demand(not (parameters and extra), "INVALID_VALUE", "both kernelParams and extra")
    stream.add(function.prepare(geometry, parameters))


@api()
def cuProfilerStart():
    record("profiler", on=True)


@api()
def cuProfilerStop():
    record("profiler", on=False)
