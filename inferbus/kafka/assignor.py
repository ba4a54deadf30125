"""Shares out a group's partitions, and moves as few as it can."""

from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor


def sticky_assignor() -> type[StickyPartitionAssignor]:
    """Returns a class for one consumer, since aiokafka keeps a member's last assignment in its assignor's class."""

    class Sticky(StickyPartitionAssignor):  # type: ignore[misc]
        # A group needs a name that all its members offer, and older replicas offer only this one. Whichever
        # leads can read the others' subscriptions. With two names, aiokafka would join twice at every rebalance.
        name = "roundrobin"
        member_assignment = None

    return Sticky
