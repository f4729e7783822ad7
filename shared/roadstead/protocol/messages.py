"""Soft state and questions: plain NATS messages, which are sent again or asked again when they are lost."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from roadstead.admission.explain import Wait
from roadstead.api.documents import Manifest
from roadstead.protocol.records import Part, Posting
from roadstead.protocol.streams import name_token

HEARTBEAT_SECONDS = 1.0
ALL_HEARTBEATS = "roadstead.heartbeat.*"


def heartbeat_subject(cluster: str) -> str:
    return f"roadstead.heartbeat.{name_token(cluster)}"


def offers_subject(cluster: str) -> str:
    return f"roadstead.offers.{name_token(cluster)}"


class Heartbeat(Part, frozen=True):
    feed: str
    """The agent picks a new one to be sent every open offer again."""
    running: int = 0


class Offer(Part, frozen=True):
    job: Posting
    claim: str
    token: str


class OfferBatch(Part, frozen=True):
    epoch: str
    """Differs for each start of dispatch."""
    feed: str = ""
    """Empty in a greeting, which asks for a heartbeat."""
    serial: int = 0
    """Batch 0 replaces all earlier offers."""
    offers: tuple[Offer, ...] = ()
    withdrawn: tuple[str, ...] = ()


class Question(Part, frozen=True):
    about: tuple[str, ...] = ()
    detailed: bool = False
    after: dict[str, int] = {}
    """How far the asker has read each stream. The answer is at least that fresh."""


class RoundView(Part, frozen=True):
    message: str
    offered: tuple[str, ...] = ()
    passed_over: dict[str, str] = {}
    """Clusters that were not offered the job, and why."""


class ClusterView(Part, frozen=True):
    connected: bool
    heard_at: float = 0.0
    running: int = 0


class LogRequest(Part, frozen=True):
    run: str
    cursor: str = ""


class LogPiece(Part, frozen=True):
    pod: str
    container: str
    text: str


class LogPage(Part, frozen=True):
    pieces: tuple[LogPiece, ...] = ()
    cursor: str = ""
    """Ask again with this for more. Empty on the last page."""
    error: str = ""


Q = TypeVar("Q")
A = TypeVar("A")


@dataclass(frozen=True)
class Topic(Generic[Q, A]):
    subject: str
    question: type[Q]
    answer: type[A]

    def at(self, cluster: str) -> "Topic[Q, A]":
        return Topic(self.subject.replace("*", name_token(cluster)), self.question, self.answer)


QUOTA_JOBS = Topic("roadstead.ask.quota.jobs", Question, dict[str, Wait])
QUOTA_STATUS = Topic("roadstead.ask.quota.status", Question, dict[str, Manifest])
DISPATCH_ROUNDS = Topic("roadstead.ask.dispatch.rounds", Question, dict[str, RoundView])
DISPATCH_CLUSTERS = Topic("roadstead.ask.dispatch.clusters", Question, dict[str, ClusterView])
AGENT_WAITS = Topic("roadstead.ask.agent.*.waits", Question, dict[str, str])
AGENT_LOGS = Topic("roadstead.ask.agent.*.logs", LogRequest, LogPage)
