package example.feed

import kotlinx.coroutines.reactor.awaitSingle
import org.springframework.web.bind.annotation.GetMapping
import org.springframework.web.bind.annotation.PathVariable
import org.springframework.web.bind.annotation.RestController

/** A route whose coroutine is suspended, and so has no thread, while it waits for the downstream server. */
@RestController
class Coroutines(private val feed: Feed) {
    @GetMapping("/suspend/{millis}")
    suspend fun suspended(@PathVariable("millis") millis: Int): String = feed.call(millis).awaitSingle()
}
