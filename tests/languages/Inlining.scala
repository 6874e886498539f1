// Spends its time under the call of an inline function.

object Inlining:
  var sink = 1L

  def spin(): Long =
    for _ <- 0 until 10000 do sink = sink * 31 + (sink >>> 9)
    sink

  inline def thrice(): Long = spin() + spin() + spin() // @body

  def work(): Unit =
    sink += thrice()

  def main(args: Array[String]): Unit = Workload.run("worker", () => work())
