"""Three brokers, each a controller too, with every topic on all three.

Services log in on a listener of their own, so that their rights can be taken away and their links cut.
"""

from concurrent.futures import ThreadPoolExecutor

from inferbus.local.broker import EmbeddedKafka
from inferbus.runtime.processes import free_port
from tests.chaos.link import Link
from tests.support.service import Running

PLAIN_LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule"


class Node(EmbeddedKafka):
    def _cluster_id(self):
        return "aW5mZXJidXMtY2hhb3MtMQ"


class Cluster(Running):
    def __init__(self, folder):
        ports = [(free_port(), free_port(), free_port()) for _ in range(3)]
        shared = {
            "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{port}" for n, (_, port, _) in enumerate(ports)),
            "auto.create.topics.enable": "false",
            "default.replication.factor": "3",
            "min.insync.replicas": "2",
            "offsets.topic.replication.factor": "3",
            "offsets.topic.num.partitions": "3",
            "transaction.state.log.replication.factor": "3",
            "transaction.state.log.min.isr": "2",
            "transaction.state.log.num.partitions": "3",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": f'{PLAIN_LOGIN} required user_service="chaos";',
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "allow.everyone.if.no.acl.found": "true",
            "num.network.threads": "1",
            # So that a dead broker is noticed in seconds.
            "broker.session.timeout.ms": "5000",
            "broker.heartbeat.interval.ms": "500",
        }
        self.nodes, self.links = [], [Link(login) for *_, login in ports]
        for number, (port, controller, login) in enumerate(ports):
            listeners = f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller},SASL_PLAINTEXT://127.0.0.1"
            own = {
                "node.id": str(number),
                "listeners": f"{listeners}:{login}",
                "advertised.listeners": f"{listeners}:{self.links[number].port}",
            }
            self.nodes.append(Node(folder / f"broker-{number}", port, properties=shared | own))
        self.bootstrap = ",".join(node.bootstrap for node in self.nodes)
        self.for_services = {
            "bootstrap": [f"127.0.0.1:{link.port}" for link in self.links],
            "security_protocol": "SASL_PLAINTEXT",
            "sasl": {"username": "service", "password": "chaos"},
        }

    def start(self):
        with ThreadPoolExecutor() as pool:  # none is ready until two are
            list(pool.map(Node.start, self.nodes))

    def kill(self):
        for node in self.nodes:
            node.kill()
