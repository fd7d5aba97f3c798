"""Makes calls to Storm's DistributedRPC service on one connection, and prints each outcome.

Usage: drpc_client.py PORT [METHOD FUNCTION ARGS]...
"""

import sys

from thrift.protocol.TBase import TBase
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TApplicationException, TMessageType, TType
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TFramedTransport


def text(number: int, name: str) -> tuple:
    return (number, TType.STRING, name, "UTF8", None)


class Arguments(TBase):
    thrift_spec = (None, text(1, "function"), text(2, "args"))


class ExecutionException(TBase):
    thrift_spec = (None, text(1, "msg"), (2, TType.I32, "type", None, None))


class Result(TBase):
    thrift_spec = (
        text(0, "success"),
        (1, TType.STRUCT, "e", [ExecutionException, ExecutionException.thrift_spec], None),
    )
    success = None


def call(protocol: TBinaryProtocol, sequence: int, method: str, function: str, args: str) -> str:
    arguments = Arguments()
    arguments.function, arguments.args = function, args
    protocol.writeMessageBegin(method, TMessageType.CALL, sequence)
    arguments.write(protocol)
    protocol.trans.flush()
    name, kind, echoed = protocol.readMessageBegin()
    assert (name, echoed) == (method, sequence)
    if kind == TMessageType.EXCEPTION:
        exception = TApplicationException()
        exception.read(protocol)
        return f"application exception {exception.type}"
    result = Result()
    result.read(protocol)
    return result.success or f"exception {result.e.type}: {result.e.msg.splitlines()[0]}"


def main() -> None:
    transport = TFramedTransport(TSocket("127.0.0.1", int(sys.argv[1])))
    transport.open()
    for position in range(2, len(sys.argv), 3):
        # The calls alternate between the strict header and the old one.
        protocol = TBinaryProtocol(transport, strictRead=True, strictWrite=position % 2 == 0)
        print(call(protocol, position, *sys.argv[position : position + 3]))


main()
