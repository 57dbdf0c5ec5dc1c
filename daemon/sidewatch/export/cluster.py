"""Call every member of an Alertmanager cluster at once, so that one that hangs delays nobody."""

import queue
import threading
from collections.abc import Callable, Iterator

from sidewatch.config.export import Alertmanager
from sidewatch.net.http_client import Client, Reply

PATH, HEADERS = "/api/v2/alerts", {"content-type": "application/json"}
MAX_CALLS_PER_MEMBER = 4


class Cluster:
    """The members of an Alertmanager cluster, which are called side by side."""

    def __init__(self, settings: Alertmanager) -> None:
        self._members = {
            each.endpoint: (Client(each, PATH, HEADERS), set[threading.Thread]())
            for each in settings.members
        }

    @property
    def busy(self) -> bool:
        return any(calls for _, calls in self._members.values())

    def ask(self, call: Callable[[Client], Reply]) -> Iterator[Reply]:
        """The replies as they come. Every member is called, however few of them are read."""
        replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()

        def run(endpoint: str, client: Client, calls: set[threading.Thread]) -> None:
            reply = Reply(None, "an error in sidewatch")
            try:
                reply = call(client)
            finally:
                calls.discard(threading.current_thread())
                replies.put(reply._replace(detail=f"{endpoint}: {reply.detail}"))

        for endpoint, (client, calls) in self._members.items():
            if len(calls) >= MAX_CALLS_PER_MEMBER:
                replies.put(Reply(None, f"{endpoint}: it has not answered earlier calls"))
                continue
            thread = threading.Thread(target=run, args=(endpoint, client, calls), daemon=True)
            calls.add(thread)
            thread.start()
        return (replies.get() for _ in self._members)

    def close(self) -> None:
        for client, _ in self._members.values():
            client.close()
