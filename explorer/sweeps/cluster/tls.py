"""Keeps one broken TLS connection from breaking the others.

Python's `ssl` leaves a broken pipe in OpenSSL's error queue, which a thread's sockets share. The next of Dask's
connections that has to wait then fails with that error."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(socket: ssl.SSLSocket, *args: Any, **keywords: Any) -> Any:
        try:
            return method(socket, *args, **keywords)
        except ConnectionError:
            with suppress(ssl.SSLError):  # Raising an SSLError is the only public way to empty the queue.
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
            raise

    return call


class _Socket(ssl.SSLSocket):
    read = _clearing_errors(ssl.SSLSocket.read)
    send = _clearing_errors(ssl.SSLSocket.send)
    do_handshake = _clearing_errors(ssl.SSLSocket.do_handshake)


def dask_setup(node: object = None) -> None:
    """Applies to the connections that this process makes from now on. Dask calls it in a preloaded module."""
    if ssl.SSLContext.sslsocket_class is ssl.SSLSocket:
        ssl.SSLContext.sslsocket_class = _Socket
