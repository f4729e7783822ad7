"""The real state machines on a make-believe bus, where a seed decides what is late, lost or killed."""

import json
import random
from collections import Counter, defaultdict, deque
from functools import partial

import msgspec

from roadstead.admission.reasons import sentence
from roadstead.api.objects import read_object
from roadstead.api.parsing.documents import read_documents
from roadstead.fleet.worker_config import WorkerConfig
from roadstead.jobs.reading import read_items
from roadstead.jobs.registry import BUILT_IN_KINDS
from roadstead.protocol import streams
from roadstead.protocol.machine import Erase, Fetch, Send, Trim, Write
from roadstead.protocol.messages import SWEEP_DELAY_SECONDS, Query
from roadstead.protocol.records import ClusterRecord
from roadstead.protocol.store_records import NEW_STORE
from roadstead_agent.core.events import CallReturned, ObjectFound, RunObserved
from roadstead_agent.core.machine import AgentMachine
from roadstead_agent.executor import Observation
from roadstead_dispatch.machine import DispatchMachine
from roadstead_intake.store.view import FleetView
from roadstead_intake.submit.planner import Planner
from roadstead_quota.machine import QuotaMachine
from roadstead_quota.status import explain_jobs
from tests.support.manifests import flavor


def _prefix(declared):
    return declared.subject.removesuffix(">")


class Service:
    """One life of a process. Each lane is in order, and no two lanes have any order between them."""

    def __init__(self, machine, is_standby=False):
        self.machine, skipped = machine, "new" if is_standby else "stored"
        self.follows = {each.stream: _prefix(each) for each in machine.inputs if each.reads != skipped}
        self.lanes = defaultdict(deque)

    def send(self, lane, event):
        """Puts an event on its way to an agent."""
        self.lanes[lane].append(partial(self.machine.on_event, event))


class World:
    """Quota, dispatch and an agent for each worker, with a fake executor. `tick` moves one of them on."""

    sweep_delay = SWEEP_DELAY_SECONDS
    calls_lane = "writes"

    def __init__(self, seed, workers, loss=0.0):
        self.random, self.loss = random.Random(seed), loss
        self.now = 1000.0
        self.records = {stream: {} for stream in streams.STREAMS}
        self.view = FleetView()
        self.workers = {}
        self.objects = {}
        """Each worker's job objects by run key: `[name, state]`."""
        self.starts = Counter()
        self.frozen = set()
        self.symptoms = {}
        """By cluster, what is seen of a job that has been started there, if not that it is ready."""
        self.created = {}
        """By name, the latest manifest that an agent made."""
        self.services = {}
        self._last_seq = Counter()
        self._by_subject = {}
        for name in ("quota", "dispatch"):
            self.restart(name)
        for name, queues in workers.items():
            self.add_worker(name, queues)

    def add_worker(self, name, queues):
        self.workers[name] = [read_object(each) for each in (flavor(), *queues)]
        self.objects.setdefault(name, {})
        self.restart(name)

    def offered(self, cluster):
        """Whether an offer is with the agent, or on its way there."""
        service = self.services[cluster]
        batches = (deliver.args[1] for deliver in service.lanes[f"roadstead.offers.{cluster}"])
        return bool(service.machine.open_offers) or any(batch.offers for batch in batches)

    def why(self, name):
        uid = self.workload(name).uid
        return explain_jobs(self.services["quota"].machine, Query((uid,)), self.now).get(uid)

    def uid(self):
        return f"{self.random.getrandbits(64):016x}"

    def time(self):
        self.now += 1e-3
        return self.now

    def traceparent(self):
        return ""

    def apply(self, *manifests):
        for item in read_items(read_documents(json.dumps(manifests).encode()), "", "key", self.view.registry):
            stored = self.records[streams.WORKLOADS].items() if "Pod" in item.title else ()
            groups = {record.key: (seq, record) for seq, (_, record) in stored if record.members}
            for change in Planner(self.view, self, None, groups).plan([item]):
                assert change.write is None or self._store(change.write)

    def workload(self, name):
        return next((each for each in self.view.workloads.live.values() if each.name == name), None)

    def state_of(self, name):
        return self.view.state_of(self.workload(name))

    def edit(self, name, change):
        subject = streams.workload_subject(self.workload(name).key)
        manifest = self.records[streams.WORKLOADS][self._by_subject[subject]][1].manifest
        edited = msgspec.structs.replace(change(self.state_of(name)), manifest=manifest)
        self._store(Write(streams.WORKLOADS, subject, edited, None))

    def delete(self, name):
        self.edit(name, lambda state: msgspec.structs.replace(state.workload, deleted=True))

    def delete_object(self, kind, name):
        record, seq = self.view.stored_objects[subject := streams.object_subject(kind, name)]
        self._store(Write(streams.OBJECTS, subject, msgspec.structs.replace(record, deleted=True), seq))

    def running(self):
        """(name, cluster) of each job whose pods exist."""
        return sorted(
            (name, at)
            for at, jobs in self.objects.items()
            for name, state in jobs.values()
            if state == "running"
        )

    def finish(self, name):
        for cluster, jobs in self.objects.items():
            for key, entry in jobs.items():
                if entry == [name, "running"]:
                    entry[1] = "succeeded"
                    self.services[cluster].send(key, RunObserved(key, Observation("succeeded")))

    def observe(self, name, observation):
        for cluster, jobs in self.objects.items():
            for key in (key for key, entry in jobs.items() if entry == [name, "running"]):
                self.services[cluster].send(key, RunObserved(key, observation))

    def agent_says(self, cluster, name):
        key = f"{self.workload(name).uid}.{self.state_of(name).next_attempt}"
        said = self.services[cluster].machine.explain(Query((key,)), self.now).get(key)
        return said and sentence(said, None)

    def restart(self, name):
        self._end(name)
        machine = self._new_machine(name)
        if name == "quota":
            self._store(machine.fence(self._last_seq[streams.LEDGER]))
        self._replay(machine)
        self.services[name] = Service(machine)

    def _end(self, name):
        """What the old process had on the wire may still arrive."""
        if name in self.services:
            in_flight = self.services.pop(name).lanes["writes"]
            for _ in range(self.random.randint(0, len(in_flight))):
                in_flight.popleft()()

    def _new_machine(self, name):
        if name == "quota":
            return QuotaMachine(self.uid())
        if name == "dispatch":
            return DispatchMachine(self.uid, NEW_STORE, sweep_delay=self.sweep_delay)
        machine = AgentMachine(
            name,
            ClusterRecord("fake", "0", tuple(BUILT_IN_KINDS)),
            WorkerConfig.of(self.workers[name]),
            self.uid,
        )
        for key in self.objects[name]:
            machine.on_event(ObjectFound(key))
        return machine

    def _replay(self, machine):
        for each in machine.inputs:
            for seq, (subject, record) in self.records[each.stream].items() if each.reads != "new" else ():
                if subject.startswith(_prefix(each)):
                    machine.on_record(subject, seq, record)

    def tick(self, seconds=0.01):
        """One service hears a little of what is on its way to it, and acts."""
        self.now += seconds
        name = self.random.choice([name for name in self.services if name not in self.frozen])
        service = self.services[name]
        for lane in list(service.lanes.values()):
            for _ in range(min(len(lane), self.random.choice((0, 1, 1, 5, 50)))):
                lane.popleft()()
        for effect in service.machine.step(self.now):
            self._perform(name, service, effect)

    def run(self, seconds=5.0):
        for _ in range(int(seconds * 100)):
            self.tick()

    def until(self, check):
        for _ in range(20_000):
            if check():
                return
            self.tick()
        raise AssertionError("it never happened")

    def _perform(self, name, service, effect):
        if isinstance(effect, Write):
            service.lanes["writes"].append(partial(self._write, service, effect))
        elif isinstance(effect, Send):
            kind, cluster = effect.subject.split(".")[1:]
            receiver = self.services.get(cluster if kind == "offers" else "dispatch")
            if receiver and self.random.random() >= self.loss:
                receiver.lanes[effect.subject].append(
                    partial(receiver.machine.on_message, effect.subject, effect.message)
                )
        elif isinstance(effect, Fetch):
            if (found := self._latest(effect))[0]:
                service.lanes["fetches"].append(partial(service.machine.on_record, effect.subject, *found))
        elif isinstance(effect, Erase):
            service.lanes["writes"].extend(partial(self._erase, *part) for part in effect.parts)
            service.lanes["writes"].append(service.machine.on_erased)
        elif isinstance(effect, Trim):
            self.records[effect.stream] = {
                n: r for n, r in self.records[effect.stream].items() if n >= effect.before
            }
        else:
            service.lanes[self.calls_lane].append(partial(self._execute, name, service, effect))

    def _erase(self, stream, before, later):
        for seq in [seq for seq in self.records[stream] if seq < before or seq in later]:
            del self._by_subject[self.records[stream].pop(seq)[0]]

    def _latest(self, effect):
        seq = self._by_subject.get(effect.subject, 0)
        return seq, self.records[effect.stream][seq][1] if seq else None

    def _write(self, service, write):
        if seq := self._store(write):
            service.lanes["acks"].append(partial(service.machine.on_stored, write, seq))
        else:
            service.lanes["acks"].append(partial(service.machine.on_conflict, write, *self._latest(write)))

    def _store(self, write):
        stream, (previous, old) = write.stream, self._latest(write)
        if write.expect not in (None, previous):
            return 0
        assert stream is not streams.REPORTS or old is None or old.outcome is None, "a final report changed"
        if stream is not streams.LEDGER:
            self.records[stream].pop(previous, None)
        self._last_seq[stream] += 1
        seq = self._by_subject[write.subject] = self._last_seq[stream]
        record = msgspec.json.decode(msgspec.json.encode(write.record), type=stream.record)
        self.records[stream][seq] = (write.subject, record)
        self.view.apply(write.subject, seq, record)
        for _, service in self._readers():
            if stream in service.follows and write.subject.startswith(service.follows[stream]):
                service.lanes[stream].append(partial(service.machine.on_record, write.subject, seq, record))
        return seq

    def _readers(self):
        return self.services.items()

    def _execute(self, cluster, service, call):
        jobs, key, result = self.objects[cluster], call.key, None
        if call.action == "create":
            assert not self.starts[key], "an object was created again after it had run"
            jobs.setdefault(key, [call.manifest["metadata"]["name"], "suspended"])
            self.created[jobs[key][0]] = call.manifest
            result = f"object-{key}"
        elif call.action in ("start", "update"):
            if jobs[key][1] == "suspended":
                jobs[key][1] = "running"
                self.starts[key] += 1
            running = self.symptoms.get(cluster, Observation(ready=True))
            seen = running if jobs[key][1] == "running" else Observation(jobs[key][1])
            service.send(key, RunObserved(key, seen))
        elif call.action == "stop":
            entry = jobs.get(key, ["", ""])
            entry[1] = "succeeded" if entry[1] == "succeeded" else "stopped"
            result = Observation(entry[1])
        elif call.action == "remove":
            assert jobs.pop(key, ["", ""])[1] != "running"
        service.send(key, CallReturned(call, result))
