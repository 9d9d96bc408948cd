"""Aims the store faults of a scenario at its messages, and records what they changed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from acp_recovery.agents.applicability import IN_SERVICE
from acp_recovery.agents.controller import AgentController
from acp_recovery.agents.export import ExportedStore
from acp_recovery.agents.export_faults import cut_export, damage_with_export, files_behind, keys_among
from acp_recovery.agents.sharing.stages import own_turns
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import Change
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import SECOND_TRY, Cut, Damage, DamageFiles, Scenario, Tear, Turn
from acp_recovery.scenario.texts import LINK_NAME
from acp_recovery.stores import files, find_stores
from acp_recovery.stores.damage import damage
from acp_recovery.stores.opaque import OpaqueFile, own_files, tear_opaque
from acp_recovery.stores.records import CannotInject, NotApplicable, printable
from acp_recovery.stores.roles import Roles
from acp_recovery.stores.store import Copy
from acp_recovery.stores.tail import cut, tear
from acp_recovery.stores.text_file import TextFile
from acp_recovery.stores.whole_files import damage_header, damage_metadata, damage_transcript
from acp_recovery.stores.writes import Writes
from acp_recovery.stores.written import Written
from acp_recovery.subject import Job

_WRITES_UNSEEN = f"{ev.DID_NOT_LAND}: the suite did not see how the store is written. That takes two turns."


@contextmanager
def _abandoning() -> Iterator[None]:
    try:
        yield
    except NotApplicable as reason:
        raise Abandon(f"This store cannot suffer the fault: {reason}.", "skipped") from None
    except CannotInject as reason:
        raise Abandon(f"{ev.DID_NOT_LAND}: {reason}.") from None


async def inject_store_fault(
    fault: Damage | Tear | Cut,
    turns: Mapping[int, Turn],
    writes: Writes,
    controller: AgentController,
    store: ExportedStore | None,
) -> None:
    root, recorder, export = controller.launch.sandbox.root, controller.recorder, controller.launch.facts.export
    with _abandoning():
        match fault:
            case Damage():
                targets = _targets(fault, turns, recorder.events)
                partner = targets[0]._replace(kind="result" if fault.of == "call" else "call")
                harm = partial(damage, root, fault.kind, targets, apart_from=partner if fault.alone else None)
                doubles = fault.kind == "duplicated"
                changes = await damage_with_export(store, root, harm, doubles=doubles) if store else harm()
            case Tear():
                changes = tear(root, writes, fault.kind)
            case Cut() if store and controller.launch.facts.opaque_store:
                changes = await cut_export(store, root, writes, fault)
            case Cut():
                changes = cut(root, writes, fault.keep, fault.inside)
    if not changes and isinstance(fault, Damage):
        raise Abandon(f"{ev.DID_NOT_LAND}: no record in the store holds the message that it aims at.")
    if not changes and export and export.place == "service" and not _files_hold_turn(root, len(turns)):
        raise Abandon(IN_SERVICE, "skipped")
    if not changes:
        raise Abandon(_WRITES_UNSEEN)
    how = fault.kind if not isinstance(fault, Cut) else "half" if fault.inside else "removed"
    recorder.add(ev.Fault, kind=fault.__struct_config__.tag, changes=changes, how=how)


def inject_opaque_tear(fault: Tear, written: Written, writes: Writes, controller: AgentController) -> None:
    root, recorder = controller.launch.sandbox.root, controller.recorder
    with _abandoning():
        changes = tear_opaque(root, written, writes, fault.kind, _newest_messages(controller.view()))
    if not changes:
        raise Abandon(_WRITES_UNSEEN)
    recorder.add(ev.Fault, kind="tear", changes=changes, how=fault.kind)


def _newest_messages(view: AgentView) -> list[Label]:
    """What the last record of a file may hold: a session's last finished turn, and any that came after it."""
    last_finished = {turn.session: turn.at for turn in view.turns if turn.finished}
    turns = [turn for turn in view.turns if turn.number and turn.at >= last_finished.get(turn.session, 0)]
    return sorted({label for turn in turns for label in (Label("user", turn.number), *turn.calls, *turn.originals)})


async def inject_file_fault(
    fault: DamageFiles,
    session: str,
    written: Written,
    job: Job[Scenario],
    controller: AgentController,
    store: ExportedStore | None,
) -> None:
    """Damage files of the session with this id. Of its metadata, the job can choose some files, or none."""
    only = job.only_files
    if fault.of == "metadata" and only == frozenset():
        return
    sandbox, recorder = controller.launch.sandbox, controller.recorder
    written.look(sandbox.root)
    turns = controller.view().session_of_turn
    # They hold messages that the suite cannot read, so they would pass for metadata.
    exported = await files_behind(store, sandbox.root) if store and controller.launch.facts.opaque_store else set()
    roles = Roles(sandbox.root, session, turns, written, own_turns(job))
    with _abandoning():
        if fault.of == "metadata":
            # The profile's files point the agent at the scripted model.
            given = (sandbox.home / name for name in controller.launch.target.profile.files)
            spared = {str(path.relative_to(sandbox.root)) for path in given} | {f"{sandbox.cwd.name}/{LINK_NAME}"}
            spared |= exported
            if store and (once := [name for name, _ in roles.metadata(spared) if len(written.turns[name]) == 1]):
                spared |= await keys_among(once, store, sandbox.root)
            changes = damage_metadata(roles, fault.kind, spared=spared, only=only)
        elif fault.of == "header":
            changes = damage_header(roles, fault.kind)
        elif exported:
            own = (name for name in sorted(exported) if set(map(turns.get, written.turns.get(name, ()))) == {session})
            changes = damage_transcript([OpaqueFile(sandbox.root, name) for name in own], fault.kind)
        elif controller.launch.facts.opaque_store:
            changes = damage_transcript(own_files(sandbox.root, written, session, turns), fault.kind)
        else:
            changes = damage_transcript(roles.transcript(), fault.kind)
    recorder.add(ev.Fault, kind=fault.kind, changes=changes, of=fault.of, session=session)


def wipe_stores(root: Path, recorder: Recorder, exported: Sequence[Change] = ()) -> None:
    """Remove all that looks like a store. If the conversation comes back all the same, those files were logs.

    `exported` has what was removed through [store].
    """
    changes = [*exported]
    for store in [] if note_unreadable(root, recorder) else find_stores(root):
        store.put_back(Copy(None))
        changes.append(Change(store.name, store.shape, "all", "removed", sorted(store.labels), "", ""))
    recorder.add(ev.Fault, kind="wipe", changes=changes)


def note_unreadable(root: Path, recorder: Recorder, suspects: Sequence[str] = ()) -> bool:
    """Record why a compressed store cannot be read, if one cannot. `suspects` names files that may be one."""
    try:
        problems = {store.name: store.problem for store in find_stores(root)}
        problems |= {printable(name): TextFile(files.read(root / name)).problem for name in suspects}
        text = next((f"{name} {problem}" for name, problem in problems.items() if problem), "")
    except CannotInject as reason:
        text = str(reason)
    if text:
        recorder.add(ev.StoreSeen, text=f"The file {text}.", turns=[])
    return bool(text)


def _files_hold_turn(root: Path, turn: int) -> bool:
    return any(label.turn % SECOND_TRY == turn for store in find_stores(root) for label in store.labels)


def _targets(fault: Damage, turns: Mapping[int, Turn], events: Sequence[ev.Event]) -> list[Label]:
    answered = [event for event in events if isinstance(event, ev.ModelAnswered)]
    if fault.of == "every-message":
        prompts = [Label("user", event.turn) for event in events if isinstance(event, ev.TurnBegan)]
        return prompts + [Label("answer", event.turn, event.reply) for event in answered]
    first_try = list(turns)[fault.turn - 1]
    number = first_try + SECOND_TRY * any(event.turn == first_try + SECOND_TRY for event in answered)
    labels = {
        "prompt": Label("user", number),
        "remark": Label("answer", number),
        "call": Label("call", number),
        "result": Label("result", number),
        "answer": Label("answer", number, len(turns[first_try].tools)),
    }
    return [labels[fault.of]]
