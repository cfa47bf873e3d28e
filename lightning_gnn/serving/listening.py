"""Where the server may listen. This needs none of its libraries."""

import ipaddress
import socket
from importlib.util import find_spec

from lightning_gnn.errors import InputError, check_count

KEY_VARIABLE = "LIGHTNING_GNN_API_KEY"


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach the address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def bound(host: str, port: int, api_key: str | None) -> socket.socket:
    """The server's socket, which is taken before the model loads and accepts nothing until then."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("serve needs the extra serve. Run: pip install 'lightning-gnn[serve]'")
    check_count("--port", port, 0, most=65_535)
    if not (api_key or is_loopback(host)):
        raise InputError(
            f"--host {host} lets other machines in, and so needs an API key. Set the environment "
            f"variable {KEY_VARIABLE} to a long random text."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"The server cannot listen on {host}, port {port} ({error.strerror}). Choose another."
        ) from error
    return listener
