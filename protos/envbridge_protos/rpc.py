"""The two gRPC methods. Both carry `UnityMessageProto` each way."""

EXCHANGE_METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
PLAY_METHOD = "/envbridge.v1.Bridge/Play"

COMMUNICATION_VERSION = "1.5.0"
STATUS_OK = 200
STATUS_GOODBYE = 400
