"""TenSEAL's protocol buffers, which wrap SEAL's objects."""

import functools
import re
from typing import Any

from jax_he._errors import BackendError, FormatError, MissingKeyError
from jax_he.seal._wire import Bytes, damaged

# A message begins with its first or second field. A context's first is SEAL's parameters.
_START = re.compile(rb"[\x0a\x12]")
_CONTEXT_START = re.compile(rb"\x0a[\x80-\xff]*[\x00-\x7f]\x5e\xa1\x10")

# The number and the type of each field that we use. Vectors and tensors of both schemes agree in
# these, but a tensor's sizes are its shape.
_MESSAGES = {
    "Public": {
        "public_key": (1, "bytes"),
        "scale": (3, "double"),
        "relin_keys": (4, "bytes"),
        "galois_keys": (5, "bytes"),
    },
    "Private": {"secret_key": (1, "bytes")},
    "Context": {"parameters": (1, "bytes"), "public": (2, "Public"), "private": (3, "Private")},
    "Vector": {"sizes": (1, "uint32[]"), "ciphertexts": (2, "bytes[]"), "scale": (3, "double")},
}

_WITHOUT_SECRET = (
    "TenSEAL leaves evaluation keys out of a context that it saves with its secret key. Serialize "
    "it without that, or make them from seal.load_secret_key with evaluation_keys."
)
_REMEDIES = {
    "secret_key": "Call serialize(save_secret_key=True) on a context that is not public.",
    "public_key": "It is symmetric, or was serialized with save_public_key=False.",
    "relin_keys": "Call generate_relin_keys() before serialize().",
    "galois_keys": "Call generate_galois_keys() before serialize(), or leave out galois=.",
}


@functools.cache
def message_class(name: str) -> Any:
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError:
        raise BackendError(
            "TenSEAL's bytes need a package that is missing: pip install protobuf."
        ) from None
    schema = descriptor_pb2.FileDescriptorProto(name="tenseal.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = schema.message_type.add(name=message)
        for field_name, (number, kind) in fields.items():
            label = "LABEL_REPEATED" if kind.endswith("[]") else "LABEL_OPTIONAL"
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind}
                if kind in _MESSAGES
                else {"type": f"TYPE_{kind.removesuffix('[]').upper()}"}
            )
            described.field.add(name=field_name, number=number, label=label, **typed)
    # A pool of our own cannot clash with the user's copy of TenSEAL's schema.
    (pool := descriptor_pool.DescriptorPool()).Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def is_message(head: bytes) -> bool:
    return bool(_START.match(head))


class Message:
    """A context, or else a vector or a tensor."""

    def __init__(self, data: Bytes) -> None:
        self.is_context = bool(_CONTEXT_START.match(data[:16]))
        self._fields = message_class("Context" if self.is_context else "Vector")()
        from google.protobuf.message import DecodeError

        try:
            self._fields.ParseFromString(data)
        except DecodeError:
            raise damaged(
                "The data begins as TenSEAL's does, but is truncated or is no protocol buffer"
            ) from None

    @property
    def scale(self) -> float:
        """A context's `global_scale`, which is negative if it was never set."""
        return self._fields.public.scale if self.is_context else self._fields.scale

    @property
    def sizes(self) -> Any:
        return () if self.is_context else self._fields.sizes

    @property
    def ciphertext_count(self) -> int:
        return 0 if self.is_context else len(self._fields.ciphertexts)

    def objects(self, member: str) -> Any:
        """The SEAL objects in the field of this name."""
        fields = self._fields
        if member == "plaintext" or self.is_context == (member == "ciphertexts"):
            found, holds = (
                ("context", "parameters and keys") if self.is_context else ("vector", "ciphertexts")
            )
            raise FormatError(
                f"The data is a TenSEAL {found}, which holds {holds} but no "
                f"{member.replace('_', ' ')}. Pass the bytes of another object."
            )
        if member == "ciphertexts":
            return fields.ciphertexts
        owner = {"parameters": fields, "secret_key": fields.private}.get(member, fields.public)
        if data := getattr(owner, member):
            return [data]
        if member == "parameters":
            raise damaged("The TenSEAL context has no parameters")
        is_left_out = member.endswith("keys") and fields.HasField("private")
        remedy = _WITHOUT_SECRET if is_left_out else _REMEDIES[member]
        raise MissingKeyError(f"The TenSEAL context has no {member.replace('_', ' ')}. {remedy}")
