import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;

/** Calls down to C and back up through the foreign function API. */
public class Foreign implements Runnable {
    final MethodHandle down;
    final MemorySegment up;

    public Foreign() throws Exception {
        System.loadLibrary("callbacks");
        Linker linker = Linker.nativeLinker();
        MemorySegment function = SymbolLookup.loaderLookup().find("call_back").orElseThrow();
        down = linker.downcallHandle(function, FunctionDescriptor.of(JAVA_LONG, ADDRESS, JAVA_LONG));
        FunctionDescriptor type = FunctionDescriptor.of(JAVA_LONG, JAVA_LONG);
        MethodHandle back = MethodHandles.lookup().findStatic(Foreign.class, "back", type.toMethodType());
        up = linker.upcallStub(back, type, Arena.global());
    }

    public void run() {
        try {
            Split.sink += (long) down.invokeExact(up, 100L);
        } catch (Throwable e) {
            throw new IllegalStateException(e);
        }
    }

    static long back(long turns) {
        return Split.work(Split.sink, (int) turns);
    }
}
