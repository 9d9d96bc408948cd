"""Adds faults and recoveries to a generated conversation, each only where it has something to land on."""

from typing import Any, get_args

from hypothesis import strategies as st
from msgspec.structs import replace

from acp_recovery.faults import DamageKind, TearKind
from acp_recovery.scenario import steps
from acp_recovery.scenario.chance import percent, weighted
from acp_recovery.scenario.scope import Scope
from acp_recovery.scenario.steps import Action, DamageFiles, Recover, Stop, Turn
from acp_recovery.scenario.targets import intact_turns, live_sessions
from acp_recovery.scenario.traits import FEW_TURNS, count_turns
from acp_recovery.scenario.turn_strategies import interrupted_turns, interruptions, points, short_turns, turns

_MORE_THAN_A_PIPE = 300_000
_MORE_THAN_A_BLOCK = 20_000
# Each with the feature that it needs.
_FILE_FAULTS = {
    DamageFiles(of="metadata", kind="emptied"): "torn-metadata",
    DamageFiles(of="metadata", kind="cut-short"): "torn-metadata",
    DamageFiles(of="metadata", kind="stale"): "stale-metadata",
    DamageFiles(of="metadata", kind="gone"): "metadata",
    DamageFiles(of="header", kind="emptied"): "header",
    DamageFiles(of="header", kind="cut-short"): "header",
    DamageFiles(of="header", kind="gone"): "header",
    DamageFiles(of="transcript", kind="emptied"): "transcript",
    DamageFiles(of="transcript", kind="gone"): "transcript",
}


class ScenarioBuilder:
    def __init__(self, draw: st.DrawFn, scope: Scope, actions: list[Action]) -> None:
        self.actions = actions
        self._draw, self._scope = draw, scope

    def add_fault(self) -> None:
        has, grown = self._scope.has, len(self._intact("main")) > 1
        # An agent need not have stored a session that has no turn.
        stored = [name for name in self._others() if name == "fork" or self._intact(name)]
        if stored and self._sometimes("delete", 20):
            self._delete(self._draw(st.sampled_from(stored)))
        families = {
            self._stop: 5,
            self._interrupt: 13 * bool(points(self._scope)),
            self._damage: 9 * (has("damage") and bool(self._intact())),
            self._tear: 3 * (has("tear") and grown),
            self._cut: has("tear") and grown,
            self._disturb_replay: has("disturbed-replay") and has("script"),
            self._fill_disk: has("disk-full"),
            self._second_owner: has("second-owner"),
            self._prompt_first: 1,
            self._retry: 3 * has("retry"),
            self._damage_files: 4 * (bool(self._file_faults()) and grown),
            self._refuse_image: has("huge-image"),
            self._close: has("close"),
        }
        self._draw(weighted(families))()
        # A disk that damaged one record has often damaged another.
        if isinstance(self.actions[-1], steps.Damage | steps.Tear | steps.Cut) and has("damage") and self._intact():
            for _ in range(self._draw(weighted({0: 2, 1: 1}))):
                self._damage()

    def add_recovery(self, *, last: bool) -> None:
        draw = self._draw
        if not last and draw(percent(30)):
            return
        if draw(percent(12)):
            self.actions.append(steps.LoadUnknown())
        if not getattr(self.actions[-1], "second_owner", False):
            self._recover()
        if draw(percent(10)):
            self.actions += draw(st.sampled_from(([Recover()], [Stop(), Recover()])))
        if not last:
            self.actions += [draw(turns(self._scope))] if draw(percent(80)) else []
            return
        self._short_turn(tool=True)
        for name in self._others():
            # A fork may still be open, and then its turn would not load it.
            self.actions += [Recover(session=name)] if name == "fork" else []
            self._short_turn(name)
        # What a recovery did to the store shows only in the next one.
        if draw(percent(65)):
            self.actions.append(Stop())
            self._recover()
            self._short_turn()
        elif self._sometimes("another-folder", 12):
            # It comes last, because the agent may move the session to that folder for good.
            self.actions += [Stop(), Recover(cwd="another")]
            self._short_turn(tool=True)

    def _recover(self) -> None:
        if self._sometimes("list", 15):
            self.actions.append(steps.ListSessions())
        # A longer scenario would often run into the next minute.
        is_early = count_turns(self.actions) <= FEW_TURNS and not self._has(Recover)
        has = self._scope.has
        recovery = Recover(
            replay=not self._sometimes("resume", 15),
            elsewhere=self._sometimes("elsewhere", 8),
            cwd=self._draw(weighted({None: 30, "trailing-slash": has("trailing-slash"), "moved": has("moved")})),
            other_server=self._sometimes("other-server", 5),
            same_minute=is_early and self._sometimes("same-minute", 8),
        )
        self.actions.append(recovery)
        if recovery.other_server:
            # The agent may connect to the server during the first turn. Only the second must have its tool.
            self._short_turn()
            self._short_turn()

    def _stop(self) -> None:
        ends: dict[Any, int] = {"close": 8, **interruptions(self._scope)}
        self.actions.append(Stop(by=self._draw(weighted(ends))))

    def _interrupt(self) -> None:
        self._add_failing(self._draw(interrupted_turns(self._scope)))

    def _refuse_image(self) -> None:
        self._add_failing(replace(self._draw(short_turns(self._scope)), attach=("huge-image",)))

    def _add_failing(self, turn: Turn) -> None:
        self.actions.append(turn)
        if turn.interruption is None:
            self.actions += [self._draw(turns(self._scope))] if self._draw(percent(30)) else []
            # A closed session can be recovered in the same process.
            if turn.by != "close-session" or self._draw(percent(30)):
                self._stop()

    def _damage(self) -> None:
        intact = self._intact()
        number = self._draw(st.sampled_from(list(intact)))
        parts: dict[Any, int] = {"answer": 4, "prompt": 4, "every-message": 1}
        # An agent need not store the calls of a subagent.
        if intact[number].tools and not intact[number].subagent:
            parts |= {"call": 6, "result": 8} | ({} if intact[number].silent else {"remark": 2})
        kind, of = self._draw(st.sampled_from(get_args(DamageKind))), self._draw(weighted(parts))
        if of == "every-message":
            self.actions.append(steps.Damage(kind="body-missing", of=of))
        else:
            self.actions.append(steps.Damage(kind=kind, of=of, turn=number))

    def _tear(self) -> None:
        self.actions.append(steps.Tear(kind=self._draw(st.sampled_from(get_args(TearKind)))))

    def _cut(self) -> None:
        fewest_records = sum(2 + (0 if turn.subagent else turn.calls) for turn in self._intact("main").values())
        keep = self._draw(st.integers(1, fewest_records - 1))
        self.actions.append(steps.Cut(keep=keep, inside=self._draw(st.booleans())))

    def _file_faults(self) -> list[DamageFiles]:
        """There are none after the first, which may have cost the session its files."""
        return [] if self._has(DamageFiles) else [each for each, name in _FILE_FAULTS.items() if self._scope.has(name)]

    def _damage_files(self) -> None:
        fault = self._draw(st.sampled_from(self._file_faults()))
        # A stale file lacks what the last turn wrote, so that turn must be a whole one of this session.
        if fault.kind == "stale" and count_turns(self.actions) not in self._intact("main"):
            self._short_turn()
        self.actions += [*self._draw(st.sampled_from(([Stop()], []))), fault]
        if self._draw(percent(30)):
            # A new session may have an index written again, without the others.
            self._short_turn("new")

    def _disturb_replay(self) -> None:
        by = self._draw(weighted(interruptions(self._scope) | {None: 4}))
        self.actions += [Turn(answer_size=_MORE_THAN_A_PIPE), Stop(), Recover(by=by, slow_reader=by is None)]

    def _fill_disk(self) -> None:
        turn = self._draw(turns(self._scope))
        field = self._draw(st.sampled_from(("prompt_size", "answer_size")))
        self.actions.append(replace(turn, disk_full=True, **{field: _MORE_THAN_A_BLOCK}))
        if self._draw(percent(60)):
            self._short_turn()
        self._stop()

    def _second_owner(self) -> None:
        self.actions.append(Recover(second_owner=True))
        if self._draw(percent(40)):
            self.actions += [Turn(), Turn(first_owner=True), Stop()]

    def _prompt_first(self) -> None:
        self._stop()
        self.actions.append(Turn(unloaded=True))

    def _retry(self) -> None:
        self._draw(weighted({self._stop: 1, self._interrupt: 2 * bool(points(self._scope))}))()
        self.actions += [Recover(), steps.Retry(), *self._draw(st.sampled_from(([], [Turn()]))), Stop()]

    def _close(self) -> None:
        self.actions.append(steps.Close())
        if self._draw(percent(30)):
            self._stop()

    def _delete(self, session: str) -> None:
        self.actions.append(steps.Delete(session=session))
        if self._sometimes("list", 50):
            self.actions.append(steps.ListSessions())
        # A retry or a tear aims at the last turn, which must not be one of the deleted session.
        self._short_turn()

    def _short_turn(self, session: str = "main", *, tool: bool = False) -> None:
        self.actions.append(self._draw(short_turns(self._scope, session, tool=tool)))

    def _sometimes(self, feature: str, chance: int) -> bool:
        return self._scope.has(feature) and self._draw(percent(chance))

    def _has(self, kind: type[Action]) -> bool:
        return any(isinstance(action, kind) for action in self.actions)

    def _others(self) -> list[str]:
        return [name for name in live_sessions(self.actions) if name != "main"]

    def _intact(self, session: str | None = None) -> dict[int, Turn]:
        return intact_turns(self.actions, session)
