import java.net.URI;
import java.net.http.*;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.nio.file.Path;

/** Java's client as it comes. Arguments: the URL, a model, a file, and a body to predict. */
class Caller {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        var predict = arguments[0] + "/v1/models/" + arguments[1] + "/predict";
        var rows = arguments[3].getBytes();
        post(client, arguments[0] + "/v1/datasets", BodyPublishers.ofFile(Path.of(arguments[2])));
        post(client, predict, BodyPublishers.ofByteArray(rows));
        post(client, predict, BodyPublishers.ofInputStream(() -> new java.io.ByteArrayInputStream(rows)));
    }

    static void post(HttpClient client, String url, BodyPublisher body) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(url)).POST(body).build();
        System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
