import java.io.File;
import java.util.ArrayList;
import java.util.List;
import org.openjdk.jmc.common.IMCFrame;
import org.openjdk.jmc.common.IMCStackTrace;
import org.openjdk.jmc.common.item.IItem;
import org.openjdk.jmc.common.item.IItemIterable;
import org.openjdk.jmc.common.item.IMemberAccessor;
import org.openjdk.jmc.flightrecorder.JfrAttributes;
import org.openjdk.jmc.flightrecorder.JfrLoaderToolkit;

/** Prints the type, thread and frames of each event with a stack, as Mission Control reads them. */
public class MissionControl {
    public static void main(String[] args) throws Exception {
        StringBuilder text = new StringBuilder();
        for (IItemIterable events : JfrLoaderToolkit.loadEvents(new File(args[0]))) {
            IMemberAccessor<IMCStackTrace, IItem> stack = JfrAttributes.EVENT_STACKTRACE.getAccessor(events.getType());
            if (stack == null) continue;
            var thread = JfrAttributes.EVENT_THREAD.getAccessor(events.getType());
            for (IItem event : events) {
                List<String> frames = new ArrayList<>();
                for (IMCFrame frame : stack.getMember(event).getFrames()) {
                    frames.add(frame.getMethod().getMethodName() + ":" + frame.getFrameLineNumber());
                }
                text.append(events.getType().getIdentifier()).append('\t');
                text.append(thread == null ? "" : thread.getMember(event).getThreadName()).append('\t').append(String.join(";", frames)).append('\n');
            }
        }
        System.out.print(text);
    }
}
