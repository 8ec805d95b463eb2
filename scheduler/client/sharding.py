"""The call that spreads jobs over a sharded cluster."""

from collections.abc import Mapping

from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_name
from scheduler.runtime import Calls
from scheduler.store.mongo import sharding


class Sharding(Calls):
    async def shard(self, *, place: Mapping[str, str] | None = None) -> bool:
        """Shard the jobs collection by name. Returns False if it was sharded already.

        `place` maps job names to shards, and moves each name's jobs there.
        """
        place = {} if place is None else place
        if not isinstance(place, Mapping) or not all(isinstance(v, str) for v in place.values()):
            raise InvalidArguments(
                f'place maps names to shards, as in {{"mail": "shard2"}}, not {place!r:.80}.'
            )
        checked = {check_name(name): target for name, target in place.items()}
        return await sharding.shard(await self._unchecked_store(), self._core.ownership, checked)
