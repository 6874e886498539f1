package example.kafka;

import example.Work;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** A Kafka consumer whose records take a millisecond, except for one in each turn, which sleeps or computes for 600. */
public class Orders {
    private static final String TOPIC = "orders";
    private static final String BROKER = System.getProperty("broker");

    private static void handle(String order) {
        switch (order) {
            case "sleep" -> Work.sleep(600);
            case "compute" -> Work.compute(600);
            case "turn" -> System.out.println("turn");
            default -> Work.compute(1);
        }
    }

    private static void consume() {
        Map<String, Object> settings = Map.of("bootstrap.servers", BROKER, "group.id", TOPIC);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(TOPIC));
            while (true) {
                for (ConsumerRecord<String, String> order : consumer.poll(Duration.ofSeconds(1))) handle(order.value());
            }
        }
    }

    private static void produce() {
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", BROKER), new StringSerializer(), new StringSerializer())) {
            for (int turn = 0; ; turn++) {
                for (int quick = 0; quick < 10; quick++) {
                    producer.send(new ProducerRecord<>(TOPIC, quick == 5 ? "turn" : "quick"));
                    Work.sleep(40);
                }
                Work.sleep(100);
                producer.send(new ProducerRecord<>(TOPIC, turn % 2 == 0 ? "sleep" : "compute"));
                Work.sleep(900);
            }
        }
    }

    public static void main(String[] args) {
        new Thread(Orders::produce, "producer").start();
        consume();
    }
}
