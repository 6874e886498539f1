/** Uses names outside ASCII. One has a character outside the basic plane, which HotSpot stores as a surrogate pair. */
public class Names {
    public static void main(String[] args) throws Exception {
        Workload.run(args.length > 0 ? "tâche;numéro\nun, assez longue" : "线程-😀-with-a-long-name", Names::größe);
    }

    static void größe() {
        计算𐐀();
    }

    static void 计算𐐀() {
        Split.sink = Split.work(Split.sink, 10000);
    }
}
