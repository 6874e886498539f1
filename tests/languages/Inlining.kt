// Spends its time under two calls of inline functions, whose lines are numbered past this file's end.

var sink = 1L

fun spin(): Long {
    for (i in 0 until 10_000) sink = sink * 31 + (sink ushr 9)
    return sink
}

inline fun thrice() = spin() + spin() + spin()

fun work() {
    sink += thrice() // @own
    sink += listOf(1, 2, 3).count(::isOdd) // @library
}

fun isOdd(number: Int) = (spin() + number) % 2 == 1L

fun main() = Workload.run("worker", ::work)
