"""How `roadstead migrate back` and intake talk: by an annotation on the hub's webhook configuration."""

HAND_BACK = "roadstead.dev/hand-back"
ASKED = "asked"
FORCED = "forced"
"""Asked, even if some jobs have to start again."""
DONE = "done"
REFUSED = "refused: "
"""Followed by the reason. Intake then goes on as if it had not been asked."""


def is_handing_back(annotation: str) -> bool:
    return annotation in (ASKED, FORCED, DONE)
