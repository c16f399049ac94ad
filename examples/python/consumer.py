"""Prints a topic's records as a member of a group: consumer.py ADDRESS TOPIC GROUP"""

import queue
import sys
import time

import grpc
from loglane.v1 import consumer_pb2 as pb
from loglane.v1.consumer_pb2_grpc import ConsumerServiceStub


def text(data: bytes) -> str:
    return data.decode(errors="replace")


address, topic, group = sys.argv[1:]
stub = ConsumerServiceStub(grpc.insecure_channel(address))
start = pb.Start(group=group, subscription=pb.Subscription(topics=[topic]), reset_policy=pb.RESET_POLICY_EARLIEST)
while True:
    requests: queue.SimpleQueue[pb.ConsumeRequest | None] = queue.SimpleQueue()
    requests.put(pb.ConsumeRequest(start=start))
    try:
        for response in stub.Consume(iter(requests.get, None)):
            for some in response.records.partitions:
                for record in some.records:
                    print(some.next.partition, record.offset, text(record.key), text(record.value), flush=True)
                requests.put(pb.ConsumeRequest(ack=pb.Ack(positions=[some.next])))
            if response.HasField("started"):
                start.resume_token = response.started.resume_token
            elif response.HasField("revoke"):
                requests.put(pb.ConsumeRequest(release=pb.Release(partitions=response.revoke.partitions)))
            elif response.HasField("halted"):
                sys.exit(response.halted.fault.error.message)
    except grpc.RpcError as error:
        if ("loglane-retriable", "false") in error.trailing_metadata():
            raise
    requests.put(None)
    time.sleep(0.5)
