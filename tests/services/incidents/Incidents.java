package example.incidents;

import example.Work;

/**
 * The incidents that every service can have. A request to /order/NAME-MILLIS suffers one, and a request to
 * /export/NAME-MILLIS causes it, where that takes another request. Neither knows of the other.
 */
public final class Incidents {
    private Incidents() {}

    public static String order(String incident) {
        int millis = millis(incident);
        try {
            switch (name(incident)) {
                case "query" -> Database.findOrder(millis);
                case "loop" -> Database.listLines(millis);
                case "row" -> Database.reserveStock();
                case "hikari" -> Database.findOrder(0);
                case "call" -> Work.call(millis);
                case "selector" -> Shipping.track(millis);
                case "apache" -> Shipping.quote(0);
                case "file" -> Receipts.archive(millis);
                case "pipe" -> Receipts.print(millis);
                case "log" -> Receipts.logOrder();
                case "semaphore" -> Prices.render();
                case "cache" -> Prices.lookUp();
                case "initializer" -> Prices.addTax(millis);
                case "regex" -> Prices.validateCoupon(millis);
                case "executor" -> Tasks.confirm();
                case "join" -> Tasks.joinQuote(millis);
                case "latch" -> Tasks.awaitScore(millis);
                case "condition" -> Tasks.takeOrder(millis);
                case "neighbour", "threads" -> Machine.sign(millis);
                case "allocation", "collection", "safepoint", "limit" -> Machine.poll();
                case "server" -> {}
                default -> throw new IllegalArgumentException(incident);
            }
        } catch (Exception e) {
            throw new IllegalStateException(e);
        }
        return "ordered";
    }

    public static String export(String incident) {
        int millis = millis(incident);
        try {
            switch (name(incident)) {
                case "row" -> Database.countStock(millis);
                case "hikari" -> Database.exportOrders(millis);
                case "apache" -> Shipping.exportParcels(millis);
                case "log" -> Receipts.logEverything(millis);
                case "semaphore" -> Prices.renderAll(millis);
                case "cache" -> Prices.reload(millis);
                case "initializer" -> Prices.addTax(millis);
                case "executor" -> Tasks.sendNewsletter(millis);
                case "threads", "limit" -> Machine.compressInParallel(millis);
                case "allocation" -> Machine.buildIndex(millis);
                case "collection" -> Machine.freeMemory(millis);
                case "safepoint" -> Machine.copyTable(millis);
                default -> throw new IllegalArgumentException(incident);
            }
        } catch (Exception e) {
            throw new IllegalStateException(e);
        }
        return "exported";
    }

    private static String name(String incident) {
        return incident.split("-")[0];
    }

    private static int millis(String incident) {
        return Integer.parseInt(incident.split("-")[1]);
    }
}
