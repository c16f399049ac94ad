import dev.loglane.v1.*;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;

/** Prints a topic's records as a member of a group: Consumer ADDRESS TOPIC GROUP */
public final class Consumer {
    private static final Metadata.Key<String> RETRIABLE =
            Metadata.Key.of("loglane-retriable", Metadata.ASCII_STRING_MARSHALLER);

    public static void main(String[] args) throws InterruptedException, StatusException {
        var channel = Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).build();
        var start = Start.newBuilder()
                .setSubscription(Subscription.newBuilder().addTopics(args[1]))
                .setGroup(args[2])
                .setResetPolicy(ResetPolicy.RESET_POLICY_EARLIEST);
        for (; ; Thread.sleep(500)) {
            try {
                consume(ConsumerServiceGrpc.newBlockingV2Stub(channel).consume(), start);
            } catch (StatusException error) {
                if (error.getTrailers() != null && "false".equals(error.getTrailers().get(RETRIABLE))) {
                    throw error;
                }
            }
        }
    }

    private static void consume(BlockingClientCall<ConsumeRequest, ConsumeResponse> stream, Start.Builder start)
            throws InterruptedException, StatusException {
        stream.write(ConsumeRequest.newBuilder().setStart(start).build());
        for (var response = stream.read(); response != null; response = stream.read()) {
            for (var some : response.getRecords().getPartitionsList()) {
                for (var record : some.getRecordsList()) {
                    System.out.println(some.getNext().getPartition() + " " + record.getOffset() + " "
                            + record.getKey().toStringUtf8() + " " + record.getValue().toStringUtf8());
                }
                stream.write(ConsumeRequest.newBuilder().setAck(Ack.newBuilder().addPositions(some.getNext())).build());
            }
            if (response.hasStarted()) {
                start.setResumeToken(response.getStarted().getResumeToken());
            } else if (response.hasRevoke()) {
                var release = Release.newBuilder().addAllPartitions(response.getRevoke().getPartitionsList());
                stream.write(ConsumeRequest.newBuilder().setRelease(release).build());
            } else if (response.hasHalted()) {
                throw new IllegalStateException(response.getHalted().getFault().getError().getMessage());
            }
        }
    }
}
