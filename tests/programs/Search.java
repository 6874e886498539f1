import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Random;
import java.util.stream.Collectors;
import org.apache.lucene.document.Document;
import org.apache.lucene.document.Field;
import org.apache.lucene.document.TextField;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.IndexWriter;
import org.apache.lucene.index.IndexWriterConfig;
import org.apache.lucene.index.Term;
import org.apache.lucene.search.FuzzyQuery;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.store.ByteBuffersDirectory;

/** Indexes random text with Lucene, and searches it. */
public class Search {
    static final Random RANDOM = new Random(1);

    public static void main(String[] args) throws Exception {
        java.util.logging.LogManager.getLogManager().reset();
        IndexWriter writer = new IndexWriter(new ByteBuffersDirectory(), new IndexWriterConfig());
        Workload.run("worker", () -> {
            try {
                index(writer);
                search(writer);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        });
    }

    static String words(int count) {
        return RANDOM.ints(count, 0, 60000).mapToObj(n -> Integer.toString(n, 36)).collect(Collectors.joining(" "));
    }

    static void index(IndexWriter writer) throws IOException {
        for (int i = 0; i < 200; i++) {
            Document document = new Document();
            document.add(new TextField("body", words(50), Field.Store.YES));
            writer.addDocument(document);
        }
    }

    static void search(IndexWriter writer) throws IOException {
        try (DirectoryReader reader = DirectoryReader.open(writer)) {
            for (int i = 0; i < 10; i++) {
                Split.sink += new IndexSearcher(reader).count(new FuzzyQuery(new Term("body", words(1)), 1));
            }
        }
    }
}
