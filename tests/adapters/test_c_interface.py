"""The shared library, from ctypes. The tests of the cores also run it from a C program."""

import ctypes as c
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.adapters.c_library import compile_c
from tests.toy_bundles import ladder_bundle, own_key, released_registry, runtime_of, same_fight
from tests.toy_games import need
from tiltyard.monsters.runtime.difficulty import Player
from tiltyard.monsters.runtime.runtime import Runtime

OK, REFUSED, BAD_CALL = 0, -1, -2
OWN, ENTITY, ACTIONS = range(3)
CAUSE_MISSING = 1
Reader = c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_char_p, c.POINTER(c.c_size_t))
Sink = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)


class State(c.Structure):
    _fields_ = (
        ("npc", c.c_int32),
        ("own", c.c_void_p),
        ("own_size", c.c_size_t),
        ("entities", c.c_void_p),
        ("entities_size", c.c_size_t),
        ("legal", c.c_void_p),
        ("legal_size", c.c_size_t),
    )


class CPlayer(c.Structure):
    _fields_ = (
        ("id", c.c_char_p),
        ("setting", c.c_char_p),
        ("target", c.c_double),
        ("skill", c.c_double),
        ("fights", c.c_int32),
    )


class Native:
    """A runtime of the library, on which `load(...)` calls `tiltyard_load(runtime, ...)`."""

    def __init__(self, library, handle):
        self.library, self.handle = library, c.c_void_p(handle)

    def __getattr__(self, name):
        def call(*given):
            given = (str(one).encode() if isinstance(one, str | Path) else one for one in given)
            found = getattr(self.library, f"tiltyard_{name}")(self.handle, *given)
            return found.decode() if isinstance(found, bytes) else found

        return call

    def act(self, npcs, own, entities, legal):
        states, actions = (State * len(npcs))(), (c.c_int32 * len(npcs))()
        for at, (npc, *arrays) in enumerate(zip(npcs, own, entities, legal, strict=True)):
            states[at] = (npc, *(part for one in arrays for part in (one.ctypes.data, one.size)))
        assert self.decide(states, c.c_size_t(len(npcs)), actions) == OK
        return list(actions)


@pytest.fixture(scope="module")
def library(installed):
    library = c.CDLL(installed / "lib/libtiltyard.so")
    library.tiltyard_create.restype, library.tiltyard_fallbacks.restype = c.c_void_p, c.c_int64
    for name in ("error", "bundle_id", "name"):
        getattr(library, f"tiltyard_{name}").restype = c.c_char_p
    return library


@pytest.fixture
def native(library):
    native = Native(library, library.tiltyard_create())
    native.trust(own_key(), 0)
    yield native
    assert native.destroy() == OK


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def reader_of(files):
    @Reader
    def read(user, name, size):
        if (content := files.get(name.decode())) is None:
            return None
        size[0] = len(content)
        return c.cast(content, c.c_void_p).value

    return read


def test_it_exports_what_its_header_declares_and_nothing_else(installed, library):
    need("nm")
    header = (installed / "include/tiltyard.h").read_text()
    command = "nm", "--dynamic", "--defined-only", "--format=just-symbols"
    exported = subprocess.check_output([*command, installed / "lib/libtiltyard.so"], text=True)
    assert set(exported.split()) == set(re.findall(r"(?m)^TILTYARD_API .*?(\w+)\(", header))
    version = library.tiltyard_abi_version()
    assert f"#define TILTYARD_ABI_VERSION {version}\n" in header
    assert (installed / f"lib/libtiltyard.so.{version}").exists()


def test_a_crowd_loaded_from_memory_decides_and_logs_as_python_does(native):
    python, lines = runtime_of(ladder_bundle(), telemetry=(fights := []).append), []
    assert native.load_from(reader_of(files_of(ladder_bundle())), None) == OK
    native.set_telemetry(sink := Sink(lambda user, line: lines.append(json.loads(line))), None)
    player, theirs = Player("ana", 0.7), CPlayer(b"ana", target=0.7)
    python.record(player, won=True)
    native.record(c.byref(theirs), 1)
    assert (theirs.skill, theirs.fights) == (pytest.approx(player.skill), 1)
    ours = [python.begin(player) for _ in range(20)]
    npcs = [native.begin(c.byref(theirs), None, 0) for _ in ours]
    rng, chosen = np.random.default_rng(0), set()
    for _ in range(20):
        own, birds = rng.random((20, 3), np.float32), rng.random((20, 2, 2), np.float32)
        legal = rng.random((20, 6)) < 0.6
        actions = python.decide(ours, (own, birds.reshape(-1, 2), np.full(20, 2)), legal)
        assert native.act(npcs, own, birds, legal) == actions.tolist()
        chosen.update(actions)
    assert len(chosen) > 3
    python.end(ours[0], "lost", rating=2)
    native.end(npcs[0], 2, c.byref(c.c_float(2)), None)
    same_fight(*fights, *lines)
    native.set_telemetry(None, None)
    assert (native.end(npcs[1], 0, None, None), len(lines), bool(sink)) == (OK, 1, True)


def test_it_describes_the_bundle_and_counts_fallbacks(native):
    native.load(ladder_bundle())
    described = json.loads((ladder_bundle() / "monster.json").read_text())
    python = runtime_of(ladder_bundle())
    assert [
        [native.name(kind, at) for at in range(native.count(kind))]
        for kind in (OWN, ENTITY, ACTIONS)
    ] == [described["own"], described["entity"], list(python.actions)]
    assert (native.bundle_id(), native.tick_ms()) == (python.id, described["tick_ms"])
    too_few, nothing = np.zeros((1, 2), np.float32), np.zeros((1, 0))
    assert native.act([native.begin(None, None, 0)], too_few, nothing, nothing)[0] >= 0
    assert [native.fallbacks(CAUSE_MISSING + at) for at in range(6)] == [1, 0, 0, 0, 0, 0]


def test_a_release_is_followed_from_memory_and_its_signature_is_checked(native, tmp_path):
    registry, key = released_registry(tmp_path / "flöör 🧛")
    (python := Runtime(trusted_key=key)).follow(channel := registry / "releases/climber", "robin")
    files, name = files_of(channel), f"bundles/{python.id}/weights.safetensors"
    assert native.follow_from(reader_of(files), None, "robin") == REFUSED
    assert "which is not trusted" in native.error()
    native.trust(key, 0)
    assert native.follow_from(reader_of(files | {name: files[name][:-1]}), None, "robin") == REFUSED
    assert native.error() == "weights.safetensors does not match its hash."
    assert (native.follow_from(reader_of(files), None, "robin"), native.bundle_id()) == (
        OK,
        python.id,
    )
    assert native.follow(channel, "robin") == OK
    assert native.load(tmp_path / "gone") == REFUSED
    assert native.error() == f"There is no folder '{tmp_path / 'gone'}'."
    native.load("ö" * 1000)
    assert native.error() == "There is no folder '" + "ö" * 501  # cut between two letters
    assert native.bundle_id() == python.id


def test_each_bad_call_says_what_is_wrong_and_changes_nothing(native):
    def refuses(cause, name, *given):
        assert getattr(native, name)(*given) == (
            None if name in ("name", "bundle_id") else BAD_CALL
        )
        assert cause in native.error()

    one, action = c.c_size_t(1), c.c_int32(0)
    for call in (("bundle_id",), ("tick_ms",), ("count", OWN), ("begin", None, None, 0)):
        refuses("folder is NULL", "load", None)
        refuses("No bundle is loaded", *call)
    native.load(ladder_bundle())
    npc = native.begin(None, None, 0)
    refuses("reader is NULL", "load_from", None, None)
    refuses("The list must be", "count", 3)
    refuses("no name at that index", "name", ACTIONS, 6)
    refuses("states or the actions are NULL", "decide", None, one, c.byref(action))
    refuses("whose size is not 0", "decide", c.byref(State(npc, own_size=3)), one, c.byref(action))
    refuses("The outcome must be", "end", npc, 5, None, None)
    refuses("No NPC of that number", "end", -npc, 0, None, None)
    refuses("player is NULL", "record", None, 1)
    refuses("The cause must be", "fallbacks", 7)
    refuses("The deadline must be", "set_deadline", c.c_double(np.nan))
    refuses("server's deadline", "set_remote", Sink(print), None, c.c_double(0), None)
    assert (action.value, native.end(npc, 0, None, None)) == (-1, OK)
    refuses("No NPC of that number", "end", npc, 0, None, None)


def test_a_null_runtime_is_a_bad_call(library):
    null = Native(library, None)
    assert (null.load("."), null.tick_ms(), null.name(OWN, 0)) == (BAD_CALL, BAD_CALL, None)
    assert (null.error(), null.destroy()) == ("The runtime is NULL.", OK)


def test_a_callback_can_read_its_runtime_but_not_change_it(native):
    @Sink
    def meddle(user, line):
        found.extend([native.count(ACTIONS), native.load(ladder_bundle()), native.destroy()])

    found = []
    native.load(ladder_bundle())
    native.set_telemetry(meddle, None)
    assert native.end(native.begin(None, None, 0), 0, None, None) == OK
    assert (found, "A callback may read" in native.error()) == ([6, BAD_CALL, BAD_CALL], True)


def test_no_exception_leaves_the_library(installed, tmp_path):
    game = compile_c(Path(__file__).with_name("throwing.cpp"), tmp_path, installed)
    assert subprocess.check_output([game], text=True).splitlines() == [
        "-3 The disk is full.",
        "-3 Memory has run out.",
        "-3 A callback threw an exception.",
    ]
